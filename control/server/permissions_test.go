package server

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/zero/zero/control/auth"
	"github.com/zero/zero/control/changes"
	"github.com/zero/zero/control/commands"
	"github.com/zero/zero/control/engine"
	"github.com/zero/zero/control/preauth"
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/throttle"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/memcontrol"
)

// silentConn is a connection on which nothing is sent, and a listener that accepts it.
type silentConn struct{ net.Conn }

func (c silentConn) Accept() (net.Conn, error) { return c, nil }
func (silentConn) Addr() net.Addr              { return &net.TCPAddr{IP: net.IPv6loopback} }
func (c silentConn) RemoteAddr() net.Addr      { return c.Addr() }

func TestARouteThatDeclaresNoPermissionIsRefused(t *testing.T) {
	c := memcontrol.New(t, engine.Config{})
	secret, hash := auth.NewToken()
	c.Must(func(tx *state.Tx) {
		must.Get(commands.IssueToken(tx, record.Token{Name: "full", Hash: hash}, 100*365*24*time.Hour))
	})
	s := &Server{Engine: c.Engine, Changes: changes.NewStream(), Throttle: throttle.New(throttle.Default), mux: http.NewServeMux()}
	s.metrics = s.newMetrics()
	var none permission
	succeed := func(call) error { return nil }
	s.guard(api.Endpoint{Method: http.MethodGet, Path: "/declared"}, administer, succeed)
	s.guard(api.Endpoint{Method: http.MethodGet, Path: "/guarded"}, none, succeed)
	s.handle("GET /open", none, document(nil))
	s.handle("GET /unchecked", administer, document(nil))

	connection := preauth.ConnContext(t.Context(), tls.Server(must.Get(preauth.Listen(silentConn{}).Accept()), nil))
	for path, want := range map[string]int{"/declared": 200, "/guarded": 403, "/open": 403, "/unchecked": 403} {
		request, answer := httptest.NewRequestWithContext(connection, http.MethodGet, path, nil), httptest.NewRecorder()
		request.Header.Set("Authorization", "Bearer "+secret)
		s.mux.ServeHTTP(answer, request)
		if answer.Code != want {
			t.Errorf("%s: got %d %s, want %d", path, answer.Code, answer.Body, want)
		}
	}
}

// BenchmarkAuthorizeAllocation times both checks that an allocation passes: at its start, and in its transaction.
func BenchmarkAuthorizeAllocation(b *testing.B) {
	for _, roles := range []int{0, 1, 64} {
		b.Run(fmt.Sprint(roles, "-roles"), func(b *testing.B) { // a token with none is an admin's
			c := memcontrol.New(b, engine.Config{})
			secret, hash := auth.NewToken()
			token := record.Token{Name: "matchmaker", Hash: hash}
			c.Must(func(tx *state.Tx) {
				for i := range roles {
					n := must.Get(commands.CreateNamespace(tx, fmt.Sprint("games-", roles-i)))
					token.Roles = append(token.Roles, record.Role{Role: api.Operator, Namespace: n.Name})
				}
				must.Get(commands.IssueToken(tx, token, 100*365*24*time.Hour))
			})
			s, request := &Server{Engine: c.Engine}, httptest.NewRequest(http.MethodPost, "/", nil)
			request.Header.Set("Authorization", "Bearer "+secret)
			request.SetPathValue("namespace", "games-1")
			b.ReportAllocs()
			for b.Loop() {
				who := must.Get(s.authorize(inNamespace(api.Operator).orPrincipal(), request))
				if err := who.checkUnchanged(s.Engine.View()); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
