package web

import (
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"
)

// NewMemoryServer is NewServer for synctest, whose clock stands still while a real
// socket is read. TLS and HTTP are real. The machine's speed does not matter.
func NewMemoryServer(t testing.TB, protocol string, handler http.HandlerFunc, before ...func(*httptest.Server)) *Server {
	l := &memoryListener{conns: make(chan net.Conn), closed: make(chan struct{})}
	unstarted := &httptest.Server{Listener: l, Config: &http.Server{Handler: handler, ReadHeaderTimeout: time.Hour}}
	t.Cleanup(func() { time.Sleep(time.Hour) }) // synctest's clock stops when the test ends
	return start(t, protocol, unstarted, before, func(s *Server, _, _ string) (net.Conn, error) { return l.dial(s.PerByte), nil })
}

type memoryListener struct {
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func (l *memoryListener) Addr() net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 443} }
func (l *memoryListener) Close() error   { l.once.Do(func() { close(l.closed) }); return nil }

func (l *memoryListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *memoryListener) dial(perByte time.Duration) net.Conn {
	client, clientSide := net.Pipe()
	server, serverSide := net.Pipe()
	go relay(serverSide, clientSide, perByte)
	go relay(clientSide, serverSide, perByte)
	select {
	case l.conns <- server:
	case <-l.closed:
		_ = server.Close()
	}
	return lingering{client}
}

// relay stands for a socket's buffer, which net.Pipe lacks: a write does not wait for a reader.
func relay(to, from net.Conn, perByte time.Duration) {
	chunks := make(chan []byte, 1024)
	go func() {
		defer close(chunks)
		for {
			chunk := make([]byte, 4<<10)
			n, err := from.Read(chunk)
			if err != nil {
				return
			}
			chunks <- chunk[:n]
		}
	}()
	for chunk := range chunks {
		time.Sleep(perByte * time.Duration(len(chunk)))
		_, _ = to.Write(chunk)
	}
	_ = to.Close()
}

// A lingering connection closes a moment late, so a Read that is waiting still gets what
// the server sends after TLS's close_notify. On a real socket that happens now and then.
type lingering struct{ net.Conn }

func (c lingering) Close() error {
	time.AfterFunc(time.Millisecond, func() { _ = c.Conn.Close() })
	return nil
}
