package compose

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/compose-spec/compose-go/v2/types"

	"github.com/zero/zero/client/convert"
)

// passwords finds a project's passwords, keys and tokens in text. To take too much for one changes no behaviour, so it errs that way.
type passwords struct {
	secretName, settingName, settingValue, reference *regexp.Regexp
	// inArguments and inFiles match where a password usually stands. Their first group is the password.
	inArguments, inFiles []*regexp.Regexp
	// known holds the passwords that are looked for everywhere.
	known []string
}

func newPasswords(project *types.Project) *passwords {
	const (
		word = `(?:pass|passwd|password|passphrase|pwd|secret|token|masterauth|(?:api|secret|master|access|private|encryption)[-_]?key|` +
			`key[-_]?base|[a-z0-9][-_.](?:key|salt|pw))`
		// Arguments are joined by NUL.
		value = `('[^'\x00]+'|"[^"\x00]+"|[^\s\x00'";&|]+)`
		next  = `(?:[ \t]+` + value + `|\x00([^\x00]+))`
	)
	p := &passwords{
		secretName: regexp.MustCompile(`PASSWORD|PASSWD|PASSPHRASE|SECRET|TOKEN|CREDENTIAL|(PASS|KEYS?|SALT|PEPPER)(_|\d|$)|` +
			`_(PWD?|AUTH|HASH|JWT|COOKIE|DSN|WEBHOOK)$|^(PWD?|JWT)_`),
		settingName: regexp.MustCompile(`BYPASS|_(FILE|PATH|DIR|UR[LI]|ENDPOINT|HOST|ID|USER|USERNAME|NAME|TTL|SECONDS|MINUTES|` +
			`HOURS|DAYS|EXPIR[A-Z_]*|LIFETIME|TIMEOUT|LIMIT|PREFIX|LENGTH|SIZE|TYPE|METHOD|MODE|HEADER|ALGORITHM|` +
			`ISSUER|AUDIENCE|PUBLIC_KEY)$`),
		settingValue: regexp.MustCompile(`(?i)^(|true|false|yes|no|on|off|none|null|0|1|/run/secrets/.*|/[\w./-]+\.\w+)$`),
		reference:    regexp.MustCompile(`^(--?[a-z]|process\.env|os\.environ|[{<%` + "`" + `]|\\?\$([{(]|[A-Za-z_]\w*$)|\\$)`),
	}
	for _, pattern := range []string{
		`://[^\s\x00/:@]*:([^\s\x00/]+)@`,
		`https?://([^\s\x00/:@]{20,})@`,
		`(?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks)/([\w/-]+)`,
		`\w:([^\s\x00:@]+)@tcp\(`,
		word + `=` + value,
		`(?:^|[\s\x00])--?[\w.-]*` + word + next,
		`(?:redis|valkey|keydb)-cli\b[^;&|\n]*?[\s\x00]-a` + next,
		`\b(?:mysql|mariadb|mongo)[\w-]*[\s\x00](?:[^;&|\n]*?[\s\x00])?-p ?` + value,
		`\bcurl\b[^;&|\n]*?[\s\x00](?:-u|--user)[\s\x00]?[^\s\x00:]+:` + value,
		`authorization: *(?:bearer |basic |token )?` + value,
		`authorization["']?[:,]? +["'](?:bearer|basic|token) ` + value,
		`\b((?:[sr]k_(?:live|test)_|whsec_|gh[pousr]_|github_pat_|glpat-|xox[abpr]-|sk-)[\w-]{16,})`,
		`(?:identified by|password) +('[^'\x00]+')`,
	} {
		p.inArguments = append(p.inArguments, regexp.MustCompile(`(?i)`+pattern))
	}
	p.inFiles = append(slices.Clone(p.inArguments),
		regexp.MustCompile(`(?im)(?:`+word+`["']?]?[ \t]*[:=>]|^[ \t]*(?:requirepass|masterauth|password)[ \t])[ \t]*`+value),
		regexp.MustCompile(`(?i)`+word+`["'](?:,[ \t]*|[ \t]+value=)('[^']+'|"[^"]+")`),
		regexp.MustCompile(`(PRIVATE KEY-----|\$(?:2[abxy]|apr1|argon2id?|[156])\$[\w./$=,+]{16})`))
	p.learn(project)
	return p
}

// PasswordTest gives a function that reports whether a variable holds a password. With no name, it tests arguments that are
// joined by NUL, or a file's text.
func PasswordTest() func(name, value string) bool {
	p := newPasswords(&types.Project{})
	return func(name, value string) bool { return p.isSecret(name, value) || len(p.find(value, p.inFiles)) > 0 }
}

// isSecret reports whether a variable's name says that its value is a password.
func (p *passwords) isSecret(name, value string) bool {
	name = strings.ToUpper(strings.NewReplacer(".", "_", "-", "_").Replace(name))
	if strings.HasSuffix(name, "TOKEN_ID") || strings.HasSuffix(name, "SECRET_ID") { // as Vault names the token itself
		name = strings.TrimSuffix(name, "_ID")
	}
	return p.secretName.MatchString(name) && !p.settingName.MatchString(name) && !p.settingValue.MatchString(value)
}

// isSecretFile reports whether a file holds a password, or has the name of a file that is one.
func (p *passwords) isSecretFile(name, text string) bool {
	isOneWord := len(strings.Fields(text)) == 1
	listsPasswords := slices.Contains([]string{"userlist.txt", "pgpass", "htpasswd"}, strings.TrimPrefix(path.Base(name), "."))
	return len(p.find(text, p.inFiles)) > 0 || listsPasswords && text != "" || isOneWord &&
		p.isSecret(strings.TrimSuffix(path.Base(name), ".txt"), text)
}

// learn collects the values of secret variables. It leaves out one such as postgres, which the project also uses as a name.
func (p *passwords) learn(project *types.Project) {
	const minLength = 4
	names := []string{"root", "admin", "password", "secret", "token", "test"}
	add := func(name, value string) {
		if p.isSecret(name, value) {
			p.known = append(p.known, value)
		}
	}
	for name, value := range project.Environment {
		add(name, value)
	}
	holdsName := regexp.MustCompile(`(?i)(USER|NAME|DB|DATABASE)$`)
	for _, s := range project.Services {
		names = append(append(names, s.Name), strings.Split(convert.Label(s.Image), "-")...)
		for name, value := range s.Environment {
			if value == nil {
				continue
			}
			add(name, *value)
			if holdsName.MatchString(name) && !p.isSecret(name, *value) {
				names = append(names, *value)
			}
		}
	}
	p.known = slices.DeleteFunc(p.known, func(value string) bool { return len(value) < minLength || slices.Contains(names, value) })
	slices.Sort(p.known)
	p.known = slices.Compact(p.known)
}

// span is the part of a text from start up to end.
type span struct{ start, end int }

// find lists the passwords in a text, in order and without overlaps.
func (p *passwords) find(text string, places []*regexp.Regexp) []span {
	var found []span
	for _, value := range p.known {
		for from := 0; strings.Contains(text[from:], value); {
			start := from + strings.Index(text[from:], value)
			from = start + len(value)
			if standsAlone(text, span{start, from}) {
				found = append(found, span{start, from})
			}
		}
	}
	for _, place := range places {
		for _, match := range place.FindAllStringSubmatchIndex(text, -1) {
			groups := slices.DeleteFunc(match[2:], func(index int) bool { return index < 0 })
			at := span{groups[0], groups[1]}
			if first := text[at.start]; (first == '"' || first == '\'') && at.end-at.start > 2 && text[at.end-1] == first {
				at = span{at.start + 1, at.end - 1}
			}
			if p.isLiteral(text[at.start:at.end]) {
				found = append(found, at)
			}
		}
	}
	slices.SortFunc(found, func(a, b span) int { return cmp.Or(a.start-b.start, b.end-a.end) })
	var merged []span
	for _, at := range found {
		if last := len(merged) - 1; last >= 0 && at.start < merged[last].end {
			merged[last].end = max(merged[last].end, at.end)
		} else {
			merged = append(merged, at)
		}
	}
	return merged
}

// standsAlone keeps a short password from being found inside a longer word.
func standsAlone(text string, at span) bool {
	const unmistakable = 8
	inWord := func(i int) bool {
		return i >= 0 && i < len(text) && (unicode.IsLetter(rune(text[i])) || unicode.IsDigit(rune(text[i])))
	}
	return at.end-at.start >= unmistakable || !inWord(at.start-1) && !inWord(at.end)
}

// isLiteral reports whether what stands in a password's place is one, and not a shell's variable, a template or the next flag.
func (p *passwords) isLiteral(text string) bool {
	return !p.reference.MatchString(text) && !p.settingValue.MatchString(text)
}
