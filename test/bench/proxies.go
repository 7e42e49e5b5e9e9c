package main

import (
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"time"

	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/test/lab"
)

// A proxy passes the requests for plainHost and secureHost on to the back end.
type proxy struct {
	side                  string
	plainPort, securePort int
	owns                  func(lab.Process) bool
}

func (p proxy) url(secure bool) string {
	if secure {
		return fmt.Sprintf("https://%s:%d/", secureHost, p.securePort)
	}
	return fmt.Sprintf("http://%s:%d/", plainHost, p.plainPort)
}

// proxies loads each proxy in turn, and begins each turn with another, so that a change in the machine's speed falls on all.
func proxies(t *trial) {
	b := t.startBackEnd()
	all := []proxy{b.zeroProxy()}
	for i, side := range proxySides {
		if slices.Contains(t.sides, side) {
			all = append(all, b.startPeer(side, 8000+i, 8440+i))
		}
	}
	for _, row := range []string{"proxy-plain", "proxy-tls"} {
		secure := row == "proxy-tls"
		for _, p := range all {
			b.load(p.url(secure), warmUp)
		}
		for turn := range turnsPerRound * t.rounds {
			rates := map[string]float64{}
			for i := range all {
				p := all[(turn+i)%len(all)]
				before := t.cpuOf(p.owns)
				got := b.load(p.url(secure), turnLength)
				rates[p.side] = got.rate()
				t.measured.add(row, p.side, got.rate())
				t.measured.add(row+"-p99", p.side, got.P99/1000)
				t.measured.add(row+"-cpu", p.side, float64((t.cpuOf(p.owns)-before).Microseconds())/float64(got.Requests))
			}
			if rates[nginx] > 0 {
				t.record(row+"-nginx", rates[zero]/rates[nginx])
			}
		}
	}
}

func (b *backEnd) zeroProxy() proxy {
	pid := b.zero.PID(lab.Proxy)
	return proxy{zero, spec.HTTPPort, spec.HTTPSPort, func(p lab.Process) bool { return p.PID == pid }}
}

// startPeer returns once the peer has served both host names.
func (b *backEnd) startPeer(side string, plainPort, securePort int) proxy {
	t := b.t
	configure := func(name, format string) string {
		backend := netip.AddrPortFrom(b.address, helloPort)
		return t.write(name, format, plainHost, plainPort, secureHost, securePort, backend, b.certificateFile)
	}
	var args []string
	switch side {
	case caddy:
		args = []string{t.peer(caddy), "run", "--config", configure("Caddyfile", caddyConfig)}
	case traefik:
		args = []string{t.peer(traefik), "--global.checknewversion=false", "--global.sendanonymoususage=false",
			fmt.Sprint("--entrypoints.plain.address=:", plainPort), fmt.Sprint("--entrypoints.secure.address=:", securePort),
			"--providers.file.filename=" + configure("routes.yaml", traefikConfig)}
	case nginx:
		args = append(t.debianProgram(lab.Path(t, ".build/debian/nginx"), "usr/sbin/nginx"),
			"-e", "stderr", "-p", t.host.Dir, "-c", configure("nginx.conf", nginxProxyConfig))
	}
	daemon := lab.StartDaemon(t, t.command(args[0], args[1:]...), t.file(side+".log"))
	p := proxy{side, plainPort, securePort, func(p lab.Process) bool { return p.PID == daemon.PID() || p.Parent == daemon.PID() }}
	daemon.Await(func() error { return b.check(p) })
	return p
}

// debianProgram is the command that runs a program of an unpacked package, with the package's own loader and libraries.
func (t *trial) debianProgram(root, program string) []string {
	loaders, _ := filepath.Glob(root + "/usr/lib/*-linux-gnu/ld-linux-*") // the pattern is well formed
	if len(loaders) == 0 {
		t.Fatalf("%s has no loader: run make bench, which fetches it", root)
	}
	return []string{loaders[0], "--library-path", filepath.Dir(loaders[0]), filepath.Join(root, program)}
}

const (
	warmUp        = time.Second
	turnLength    = 2 * time.Second
	turnsPerRound = 3
)

// The peers' configurations take the plain host name and port, those with TLS, the back end's address and the certificate's file.
const (
	caddyConfig = `{
	admin off
	persist_config off
	auto_https off
	servers {
		protocols h1 h2
	}
}
http://%[1]s:%[2]d {
	reverse_proxy %[5]s {
		transport http {
			keepalive_idle_conns_per_host 200
			compression off
		}
	}
}
https://%[3]s:%[4]d {
	tls %[6]s %[6]s
	reverse_proxy %[5]s {
		transport http {
			keepalive_idle_conns_per_host 200
			compression off
		}
	}
}
`
	traefikConfig = `http:
  routers:
    plain: {entryPoints: [plain], rule: 'Host("%[1]s")', service: back}
    secure: {entryPoints: [secure], rule: 'Host("%[3]s")', service: back, tls: {}}
  services:
    back: {loadBalancer: {servers: [{url: "http://%[5]s"}]}}
tls:
  certificates: [{certFile: %[6]q, keyFile: %[6]q}]
`
	nginxProxyConfig = `daemon off;
pid nginx.pid;
worker_processes auto;
events {}
http {
	access_log off;
	keepalive_requests 1000000000;
	client_body_temp_path nginx-temp;
	proxy_temp_path nginx-temp;
	fastcgi_temp_path nginx-temp;
	uwsgi_temp_path nginx-temp;
	scgi_temp_path nginx-temp;
	upstream back {
		server %[5]s;
		keepalive 200;
		keepalive_requests 1000000000;
	}
	server {
		server_name %[1]s %[3]s;
		listen %[2]d reuseport;
		listen %[4]d reuseport ssl;
		ssl_certificate %[6]s;
		ssl_certificate_key %[6]s;
		ssl_protocols TLSv1.3;
		ssl_conf_command Ciphersuites TLS_AES_128_GCM_SHA256;
		location / {
			proxy_pass http://back;
			proxy_http_version 1.1;
			proxy_set_header Connection "";
			proxy_set_header Host $http_host;
			proxy_set_header X-Forwarded-For $remote_addr;
			proxy_set_header X-Forwarded-Proto $scheme;
			proxy_set_header X-Forwarded-Host $http_host;
		}
	}
}
`
)
