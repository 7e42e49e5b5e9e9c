package uplink

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/coder/websocket"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/zero/zero/client"
	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/unit"
)

const (
	pingInterval = 5 * time.Second
	pingTimeout  = 10 * time.Second
	maxRedial    = 2 * time.Second
	// A busy node's reports wait a moment for each other, and so share a message and a commit.
	reportsPerSecond = 600
	reportBurst      = 32
)

// Link collects the node's reports, and keeps a session going. Reports merge while control is slow or away.
type Link struct {
	wake chan struct{}
	// applying is held while an update is handed over, and guards sessionErr.
	applying   sync.Mutex
	sessionErr error

	mu            sync.Mutex
	host          api.Host
	pods          map[string]link.PodStatus
	unsent        map[string]bool
	hostUnsent    bool
	network       func(first bool) link.NetworkStatus
	networkUnsent bool
	storage       *link.Storage
	storageUnsent bool
	demands       *link.Demands
	demandsUnsent bool
	forgotten     []link.PodStatus
	// published is what each pod's last report said, which later ones need not repeat.
	published map[string]*unit.Published
}

// New makes a link that has nothing to report yet.
func New() *Link {
	return &Link{sessionErr: errors.New("connecting"), wake: make(chan struct{}, 1), pods: map[string]link.PodStatus{},
		unsent: map[string]bool{}, published: map[string]*unit.Published{}}
}

// ReportHost sets what control is told of the machine.
func (l *Link) ReportHost(host api.Host) { l.change(func() { l.host, l.hostUnsent = host, true }) }

// ReportStorage sets what control is told of the node's volumes.
func (l *Link) ReportStorage(storage link.Storage) {
	l.change(func() { l.storage, l.storageUnsent = &storage, true })
}

// ReportDemands sets what control is told of the load on services that scale or wake.
func (l *Link) ReportDemands(demands link.Demands) {
	l.change(func() { l.demands, l.demandsUnsent = &demands, true })
}

// ReportNetwork has the network's status sent. It is asked for when it is sent, and for a session's first before any update.
func (l *Link) ReportNetwork(status func(first bool) link.NetworkStatus) {
	l.change(func() { l.network, l.networkUnsent = status, true })
}

// ReportPod sets what control is told of a pod.
func (l *Link) ReportPod(status link.PodStatus) {
	l.change(func() { l.pods[status.Pod], l.unsent[status.Pod] = status, true })
}

// Forget drops a pod that control has withdrawn. Its end is still sent, since after a restore another pod may wait for that.
func (l *Link) Forget(pod string) {
	l.change(func() {
		if l.unsent[pod] {
			l.forgotten = append(l.forgotten, l.pods[pod])
		}
		delete(l.pods, pod)
		delete(l.unsent, pod)
		delete(l.published, pod)
	})
}

func (l *Link) change(apply func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	apply()
	loop.Wake(l.wake)
}

// take gives what has not been sent, or everything.
func (l *Link) take(everything bool) (report link.Report) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if everything {
		for pod := range l.pods {
			l.unsent[pod] = true
		}
	}
	if everything || l.hostUnsent {
		report.Host = new(l.host)
	}
	if everything || l.storageUnsent {
		report.Storage, l.storageUnsent = l.storage, false
	}
	if everything || l.demandsUnsent {
		report.Demands, l.demandsUnsent = l.demands, false
	}
	if l.network != nil && (everything || l.networkUnsent) {
		report.Network = new(l.network(everything))
	}
	for pod := range l.unsent {
		status := l.pods[pod]
		if !everything {
			status.Lifecycle.Claim = nil
		}
		if published := status.Lifecycle.Published; published == l.published[pod] && !everything {
			status.Lifecycle.Published = nil
		} else if published != nil {
			l.published[pod] = published
		}
		report.Pods = append(report.Pods, status)
	}
	report.Pods, l.forgotten = append(report.Pods, l.forgotten...), nil
	clear(l.unsent)
	l.hostUnsent, l.networkUnsent = false, false
	return report
}

// SessionError is why there is no session, or nil. It waits for the update that is being applied.
func (l *Link) SessionError() error {
	l.applying.Lock()
	defer l.applying.Unlock()
	return l.sessionErr
}

func (l *Link) release() link.Release {
	l.mu.Lock()
	defer l.mu.Unlock()
	return link.ThisRelease(l.host.AgentVersion)
}

// Run opens one session after another until the context ends. It hands over each update in order; one that fails ends the session.
func (l *Link) Run(ctx context.Context, control *client.Client, file *ControlFile, apply func(link.Update) error) {
	backoff := loop.Backoff{First: 20 * time.Millisecond, Max: maxRedial}
	failures, logged := 0, ""
	for {
		err := l.session(ctx, control, file, func(update link.Update) error {
			l.applying.Lock()
			defer l.applying.Unlock()
			l.sessionErr = apply(update)
			if l.sessionErr != nil {
				return l.sessionErr
			}
			if logged != "" {
				slog.Info("connected to control again")
			}
			failures, logged = 0, ""
			return nil
		})
		l.applying.Lock()
		l.sessionErr = err
		l.applying.Unlock()
		failures++
		wait := backoff.After(failures)
		if !loop.Sleep(ctx, wait/2+rand.N(wait/2)) {
			return
		}
		if logged != err.Error() {
			logged = err.Error()
			slog.Warn("no session with control; pods keep running", "error", err)
		}
	}
}

func (l *Link) session(ctx context.Context, control *client.Client, file *ControlFile, apply func(link.Update) error) error {
	dialling, cancel := context.WithTimeout(ctx, pingTimeout)
	conn, err := control.Dial(dialling, link.SessionPath+"?"+l.release().Query().Encode()+"&"+file.query().Encode())
	cancel()
	if err != nil {
		return err
	}
	defer func() { _ = conn.CloseNow() }()
	conn.SetReadLimit(link.MaxMessageBytes)
	session, ctx := errgroup.WithContext(ctx)
	first := l.take(true)
	session.Go(func() error { return l.send(ctx, conn, first) })
	session.Go(func() error { return ping(ctx, conn) })
	session.Go(func() error {
		for {
			var update link.Update
			_, message, err := conn.Reader(ctx)
			if err == nil {
				err = json.UnmarshalRead(message, &update)
			}
			if err == nil {
				err = file.record(update)
			}
			if err == nil {
				err = apply(update)
			}
			if err != nil {
				return err
			}
		}
	})
	return session.Wait()
}

func (l *Link) send(ctx context.Context, conn *websocket.Conn, first link.Report) error {
	pace := rate.NewLimiter(reportsPerSecond, reportBurst)
	for report := first; ; report = l.take(false) {
		if report.Host != nil || report.Pods != nil || report.Network != nil || report.Storage != nil || report.Demands != nil {
			// Reasons quote the machine and its pods, and one bad byte must not silence the node.
			message, err := json.Marshal(report, jsontext.AllowInvalidUTF8(true))
			if err == nil {
				err = conn.Write(ctx, websocket.MessageText, message)
			}
			if err != nil {
				return err
			}
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-l.wake:
		}
		if err := pace.Wait(ctx); err != nil {
			return err
		}
	}
}

// ping notices a control that has vanished without closing the connection.
func ping(ctx context.Context, conn *websocket.Conn) error {
	for {
		if !loop.Sleep(ctx, pingInterval) {
			return ctx.Err()
		}
		waiting, cancel := context.WithTimeout(ctx, pingTimeout)
		err := conn.Ping(waiting)
		cancel()
		if err != nil {
			return err
		}
	}
}
