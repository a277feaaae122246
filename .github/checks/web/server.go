// Package web puts the HTTP add-ons on real servers, on loopback or in memory. The checks and the
// benchmarks share its servers and its scenarios.
package web

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// Protocols are those that each check runs over, both with TLS.
var Protocols = []string{"HTTP1", "HTTP2"}

// A Server is a loopback server, and a transport that reaches it over a network that can fail.
type Server struct {
	*httptest.Server
	Transport *http.Transport
	Refuse    func() bool   // if set, it says whether a dial finds the port closed
	PerByte   time.Duration // in memory, the time that each byte takes, in each direction

	mu    sync.Mutex
	conns []*conn // the client's ends
}

type connKey struct{}

// A Starter is NewServer or NewMemoryServer.
type Starter func(t testing.TB, protocol string, handler http.HandlerFunc, before ...func(*httptest.Server)) *Server

// NewServer starts a server that stops when the test ends. Each of before can change it first.
func NewServer(t testing.TB, protocol string, handler http.HandlerFunc, before ...func(*httptest.Server)) *Server {
	closed := closedSocket(t)
	return start(t, protocol, httptest.NewUnstartedServer(handler), before, func(s *Server, network, addr string) (net.Conn, error) {
		if s.Refuse != nil && s.Refuse() {
			network, addr = "unix", closed
		}
		return net.Dial(network, addr)
	})
}

func start(t testing.TB, protocol string, unstarted *httptest.Server, before []func(*httptest.Server),
	dial func(s *Server, network, addr string) (net.Conn, error)) *Server {
	s := &Server{Server: unstarted}
	s.EnableHTTP2 = protocol == "HTTP2"
	s.Config.ErrorLog = log.New(io.Discard, "", 0)
	s.Config.ConnContext = func(ctx context.Context, c net.Conn) context.Context { return context.WithValue(ctx, connKey{}, c) }
	for _, change := range before {
		change(s.Server)
	}
	s.StartTLS()
	t.Cleanup(func() { s.CloseClientConnections(); s.Close() })

	s.Transport = s.Client().Transport.(*http.Transport)
	s.Transport.DialContext = func(_ context.Context, network, addr string) (net.Conn, error) {
		c, err := dial(s, network, addr)
		if err != nil {
			return nil, err
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.conns = append(s.conns, &conn{Conn: c})
		return s.conns[len(s.conns)-1], nil
	}
	return s
}

// closedSocket returns a socket that refuses connections. A closed TCP port might be opened again.
func closedSocket(t testing.TB) string {
	dir, err := os.MkdirTemp("/tmp", "retry") // a socket's path must be short
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	l, err := net.ListenUnix("unix", &net.UnixAddr{Name: filepath.Join(dir, "closed")})
	if err != nil {
		t.Fatal(err)
	}
	l.SetUnlinkOnClose(false)
	_ = l.Close()
	return l.Addr().String()
}

// A conn that is silent drops what is written to it, as a NAT that forgot it does.
type conn struct {
	net.Conn
	silent, closed atomic.Bool
}

func (c *conn) Write(p []byte) (int, error) {
	if c.silent.Load() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func (c *conn) Close() error { c.closed.Store(true); return c.Conn.Close() }

// Silence makes the connections that exist go silent. New ones work.
func (s *Server) Silence() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.conns {
		c.silent.Store(true)
	}
}

// Dialed returns how many connections the client has opened.
func (s *Server) Dialed() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.conns)
}

// HasOpenConns reports whether the client has a connection that it has not closed.
func (s *Server) HasOpenConns() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.ContainsFunc(s.conns, func(c *conn) bool { return !c.closed.Load() })
}

// Reset ends the connection of a request with a TCP reset. It does not return.
func Reset(r *http.Request) {
	tcp := r.Context().Value(connKey{}).(interface{ NetConn() net.Conn }).NetConn().(*net.TCPConn)
	_ = tcp.SetLinger(0)
	_ = tcp.Close()
	panic(http.ErrAbortHandler)
}
