package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

const (
	deployments = "/apis/apps/v1/namespaces/default/deployments"
	// stallTimeout is how long the pods may go without a change while the benchmark waits for one.
	stallTimeout = 2 * time.Minute
)

// The pods do without a token and service links, which Zero's do not have either.
const deployment = `{"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": %[1]q}, "spec": {
	"replicas": 0, "selector": {"matchLabels": {"app": %[1]q}},
	"strategy": {"rollingUpdate": {"maxSurge": %[2]d, "maxUnavailable": 0}},
	"template": {"metadata": {"labels": {"app": %[1]q, "revision": "0"}}, "spec": {
		"automountServiceAccountToken": false, "enableServiceLinks": false, "dnsPolicy": "Default",
		"securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
		"containers": [{"name": "hello", "image": %[3]q, "imagePullPolicy": "Never",
			"env": [{"name": "GREETING", "value": "0"}], "ports": [{"name": "http", "containerPort": %[4]d}],
			"securityContext": {"allowPrivilegeEscalation": false},
			"resources": {"limits": {"memory": "%[5]dMi", "cpu": %[6]d}, "requests": {"cpu": "%[7]dm"}}}]}}}}`

const revisionPatch = `{"spec": {"template": {"metadata": {"labels": {"revision": "%[1]d"}},
	"spec": {"containers": [{"name": "hello", "env": [{"name": "GREETING", "value": "%[1]d"}]}]}}}}`

type kubernetesSide struct {
	t        *trial
	token    string
	http     *http.Client
	revision int

	changed  chan struct{}
	mu       sync.Mutex
	pods     map[string]pod
	watchErr error
}

type pod struct {
	Metadata struct {
		Name              string            `json:"name"`
		ResourceVersion   string            `json:"resourceVersion"`
		DeletionTimestamp string            `json:"deletionTimestamp"`
		Labels            map[string]string `json:"labels"`
	} `json:"metadata"`
	Status struct {
		PodIP      netip.Addr  `json:"podIP"`
		Conditions []condition `json:"conditions"`
	} `json:"status"`
}

type condition struct {
	Type    string `json:"type"`
	Status  string `json:"status"`
	Message string `json:"message"`
}

func (k *kubernetesSide) open(method, path, body string) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(k.t.ctx, method, apiServer+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+k.token)
	request.Header.Set("Content-Type", "application/json")
	if method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/strategic-merge-patch+json")
	}
	response, err := k.http.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode >= http.StatusMultipleChoices {
		defer response.Body.Close()
		answer, _ := io.ReadAll(response.Body)
		return nil, fmt.Errorf("%s %s: %s: %s", method, path, response.Status, answer)
	}
	return response.Body, nil
}

func (k *kubernetesSide) call(method, path, body string) (string, error) {
	answer, err := k.open(method, path, body)
	if err != nil {
		return "", err
	}
	defer answer.Close()
	text, err := io.ReadAll(answer)
	return string(text), err
}

func (k *kubernetesSide) mostPods() int { return max(k.t.Pods, k.t.Rollout+k.t.Surge) }

// create asks for as much CPU as lets all pods fit, since a pod's share under load follows its request.
func (k *kubernetesSide) create(name string) error {
	millicores := min(cpus*1000, runtime.NumCPU()*1000/max(k.t.Pods, 2*k.t.Rollout+k.t.Surge))
	_, err := k.call(http.MethodPost, deployments,
		fmt.Sprintf(deployment, name, k.t.Surge, helloImage, helloPort, memoryMiB, cpus, millicores))
	return err
}

func (k *kubernetesSide) scale(pods int) {
	_, err := k.call(http.MethodPatch, deployments+"/"+workload+"/scale", fmt.Sprintf(`{"spec": {"replicas": %d}}`, pods))
	k.t.must(err)
}

func (k *kubernetesSide) revise() {
	k.revision++
	_, err := k.call(http.MethodPatch, deployments+"/"+workload, fmt.Sprintf(revisionPatch, k.revision))
	k.t.must(err)
}

// watch mirrors the pods until the trial ends. The server closes a watch that falls behind in a burst.
func (k *kubernetesSide) watch() {
	var err error
	for version := "0"; err == nil; {
		version, err = k.watchFrom(version)
	}
	k.update(func() { k.watchErr = fmt.Errorf("watching pods: %w", err) })
}

func (k *kubernetesSide) watchFrom(version string) (string, error) {
	body, err := k.open(http.MethodGet, "/api/v1/namespaces/default/pods?watch=true&resourceVersion="+version, "")
	if err != nil {
		return "", err
	}
	defer body.Close()
	for events := jsontext.NewDecoder(body); ; {
		var event struct {
			Type   string `json:"type"`
			Object pod    `json:"object"`
		}
		if err := json.UnmarshalDecode(events, &event); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return version, nil
		} else if err != nil { // an event of the type ERROR ends here, since it holds no pod
			return "", err
		}
		version = event.Object.Metadata.ResourceVersion
		k.update(func() {
			k.pods[event.Object.Metadata.Name] = event.Object
			if event.Type == "DELETED" {
				delete(k.pods, event.Object.Metadata.Name)
			}
		})
	}
}

func (k *kubernetesSide) update(change func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	change()
	select {
	case k.changed <- struct{}{}:
	default:
	}
}

// await returns the addresses of the pods once there are so many, and all meet a condition.
func (k *kubernetesSide) await(count int, met func(pod) bool) []netip.Addr {
	for {
		var addresses []netip.Addr
		var waiting pod
		k.mu.Lock()
		all, err := len(k.pods), k.watchErr
		for _, p := range k.pods {
			if p.Status.PodIP.IsValid() && met(p) {
				addresses = append(addresses, p.Status.PodIP)
			} else {
				waiting = p
			}
		}
		k.mu.Unlock()
		k.t.must(err)
		if all == count && len(addresses) == count {
			return addresses
		}
		select {
		case <-k.changed:
		case <-time.After(stallTimeout):
			warnings, _ := k.call(http.MethodGet, "/api/v1/namespaces/default/events?fieldSelector=type=Warning&limit=3", "")
			k.t.Fatalf("stalled with %d pods, of which %d of %d are as wanted: %+v\n%s", all, len(addresses), count, waiting, warnings)
		}
	}
}

func (k *kubernetesSide) awaitAddress() netip.Addr {
	return k.await(1, func(pod) bool { return true })[0]
}

func (k *kubernetesSide) awaitSettled(pods int) []netip.Addr {
	return k.await(pods, func(p pod) bool {
		return p.Metadata.DeletionTimestamp == "" && p.Metadata.Labels["revision"] == strconv.Itoa(k.revision) &&
			slices.Contains(p.Status.Conditions, condition{Type: "Ready", Status: "True"})
	})
}
