package chromium

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/test/lab"
)

// Tab is a window with a profile of its own. Its methods fail the test rather than return an error.
type Tab struct {
	t       lab.T
	browser *Browser
	session string
}

// result has the members of each answer that a tab reads.
type result struct {
	Context string `json:"browserContextId"`
	Target  string `json:"targetId"`
	Session string `json:"sessionId"`
	Data    []byte `json:"data"`
	Result  struct {
		Value string `json:"value"`
	} `json:"result"`
	Thrown *struct {
		Exception struct {
			Description string `json:"description"`
		} `json:"exception"`
	} `json:"exceptionDetails"`
}

// Open shows a URL in a new profile, until the test ends.
func (b *Browser) Open(t lab.T, url string) *Tab {
	t.Helper()
	tab := &Tab{t: t, browser: b}
	profile := tab.call("Target.createBrowserContext", `{}`).Context
	t.Cleanup(func() {
		_, _ = b.call("", "Target.disposeBrowserContext", fmt.Sprintf(`{"browserContextId": %q}`, profile)) // it may have ended
	})
	target := tab.call("Target.createTarget", fmt.Sprintf(`{"url": "about:blank", "browserContextId": %q}`, profile)).Target
	tab.session = tab.call("Target.attachToTarget", fmt.Sprintf(`{"targetId": %q, "flatten": true}`, target)).Session
	tab.call("Runtime.enable", `{}`)
	tab.call("Log.enable", `{}`)
	tab.call("Emulation.setFocusEmulationEnabled", `{"enabled": true}`)
	tab.Resize(1280, 800)
	tab.Go(url)
	return tab
}

// For is the same tab, reporting to a subtest.
func (tab *Tab) For(t lab.T) *Tab { return &Tab{t, tab.browser, tab.session} }

func (tab *Tab) try(method, params string) (answer result, _ error) {
	text, err := tab.browser.call(tab.session, method, params)
	if err != nil {
		return answer, err
	}
	if err := json.Unmarshal(text, &answer); err != nil {
		return answer, err
	}
	if answer.Thrown != nil {
		return answer, fmt.Errorf("the script threw %s", answer.Thrown.Exception.Description)
	}
	return answer, nil
}

func (tab *Tab) call(method, params string) result {
	tab.t.Helper()
	answer, err := tab.try(method, params)
	must.Do(tab.t, err)
	return answer
}

// Go loads a URL, and returns once its document has replaced the last.
func (tab *Tab) Go(url string) {
	tab.t.Helper()
	tab.Eval(`window.replaced = false`)
	tab.call("Page.navigate", `{"url": `+Quote(url)+`}`)
	tab.Await(`window.replaced !== false`)
}

func (tab *Tab) eval(expression string) (string, error) {
	script := Quote(`(async () => String(await (` + expression + `)))()`)
	answer, err := tab.try("Runtime.evaluate", `{"awaitPromise": true, "expression": `+script+`}`)
	return answer.Result.Value, err
}

// Eval gives the value of an expression or a promise, as text.
func (tab *Tab) Eval(expression string) string {
	tab.t.Helper()
	value, err := tab.eval(expression)
	must.Do(tab.t, err)
	return value
}

// awaitScript tries a condition before each frame, for a second. It gives true once the frame that meets it is drawn.
const awaitScript = `new Promise(resolve => {
	let over = false;
	setTimeout(() => { over = true; resolve(false) }, 1000);
	const look = () => (%s) ? setTimeout(resolve, 0, true) : over || requestAnimationFrame(look);
	requestAnimationFrame(look);
})`

// Await waits until an expression is true of what is on the screen, through any loads of another document.
func (tab *Tab) Await(condition string) {
	tab.t.Helper()
	for began := time.Now(); ; time.Sleep(time.Millisecond) {
		met, err := tab.eval(fmt.Sprintf(awaitScript, condition))
		if met == "true" {
			return
		}
		if time.Since(began) > lab.Timeout {
			tab.t.Fatalf("gave up waiting for %s (%v) %s at %s", condition, err, tab.Faults(),
				tab.Eval(`location.href + "\n" + document.body.innerText.slice(0, 4000)`))
		}
	}
}

// Find is an expression for the first element that matches a selector and has each of some texts.
func Find(selector string, texts ...string) string {
	quoted := make([]string, len(texts))
	for i, text := range texts {
		quoted[i] = Quote(text)
	}
	return fmt.Sprintf(`[...document.querySelectorAll(%s)].find(e => [%s].every(text => e.textContent.includes(text)))`,
		Quote(selector), strings.Join(quoted, ","))
}

// Shows waits for an element that matches a selector and has each of some texts.
func (tab *Tab) Shows(selector string, texts ...string) {
	tab.t.Helper()
	tab.Await(Find(selector, texts...))
}

// Has reports whether there is such an element now.
func (tab *Tab) Has(selector string, texts ...string) bool {
	tab.t.Helper()
	return tab.Eval("!!"+Find(selector, texts...)) == "true"
}

// Click waits for such an element, and clicks it. It uses no pointer, under which a page that updates itself could move.
func (tab *Tab) Click(selector string, texts ...string) {
	tab.t.Helper()
	tab.Shows(selector, texts...)
	tab.Eval(Find(selector, texts...) + `.dispatchEvent(new MouseEvent("click", {bubbles: true, cancelable: true}))`)
}

// Press presses keys in turn: each is a character, Enter, Tab or Escape.
func (tab *Tab) Press(keys ...string) {
	tab.t.Helper()
	for _, key := range keys {
		code, text := map[string]int{"Enter": 13, "Tab": 9, "Escape": 27}[key], key
		if code != 0 {
			text = map[string]string{"Enter": "\r"}[key]
		}
		event := fmt.Sprintf(`"key": %s, "windowsVirtualKeyCode": %d`, Quote(key), code)
		tab.call("Input.dispatchKeyEvent", `{"type": "keyDown", "text": `+Quote(text)+`, `+event+`}`)
		tab.call("Input.dispatchKeyEvent", `{"type": "keyUp", `+event+`}`)
	}
}

// Type presses the key of each character.
func (tab *Tab) Type(text string) {
	tab.t.Helper()
	tab.Press(strings.Split(text, "")...)
}

// Resize sets the size of the window.
func (tab *Tab) Resize(width, height int) {
	tab.t.Helper()
	tab.call("Emulation.setDeviceMetricsOverride",
		fmt.Sprintf(`{"width": %d, "height": %d, "deviceScaleFactor": 1, "mobile": false}`, width, height))
}

// Prefer sets the system's colour scheme to light or dark.
func (tab *Tab) Prefer(scheme string) {
	tab.t.Helper()
	tab.call("Emulation.setEmulatedMedia", fmt.Sprintf(`{"features": [{"name": "prefers-color-scheme", "value": %q}]}`, scheme))
}

// Screenshot gives the window as a PNG.
func (tab *Tab) Screenshot() []byte {
	tab.t.Helper()
	return tab.call("Page.captureScreenshot", `{}`).Data
}

// Faults lists what the tab's scripts have thrown, and what a content policy has refused.
func (tab *Tab) Faults() []string {
	tab.browser.mutex.Lock()
	defer tab.browser.mutex.Unlock()
	return slices.Clone(tab.browser.faults[tab.session])
}
