package checks

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"testing"

	"modernc.org/sqlite"

	"retry-toolbox/checks/ledger"
	"retry-toolbox/checks/snippets"
)

// leaky acts like modernc.org/sqlite v1.38.2, which cannot share a module with
// the current release: when COMMIT fails, it leaves the transaction open.
var (
	leaky     = ledger.Driver{Name: "leaky", Registered: "leaky", Settings: ledger.Modernc.Settings}
	withLeaky = append([]ledger.Driver{leaky}, ledger.Drivers...)
)

func init() { sql.Register("leaky", leakyDriver{}) }

type leakyDriver struct{}

func (leakyDriver) Open(name string) (driver.Conn, error) {
	conn, err := new(sqlite.Driver).Open(name)
	return leakyConn{conn}, err
}

type leakyConn struct{ driver.Conn }

func (c leakyConn) Begin() (driver.Tx, error) { return c, c.exec("BEGIN") }
func (c leakyConn) Commit() error             { return c.exec("COMMIT") }
func (c leakyConn) Rollback() error           { return c.exec("ROLLBACK") }

func (c leakyConn) exec(query string) error {
	_, err := c.Conn.(driver.ExecerContext).ExecContext(context.Background(), query, nil)
	return err
}

func TestWithoutRetryTxTheLeakyDriverLosesWrites(t *testing.T) {
	l := ledger.Create(t, leaky, "delete")
	db, release := openOne(t, l), holdLock(t, l, readLock)
	if err := ledger.Once(t.Context(), db, transfer(1, func() {})); !snippets.IsSQLiteBusy(err) {
		t.Fatalf("got %v, want a busy COMMIT", err)
	}
	release()

	_, err := db.Exec("INSERT INTO transfers VALUES (2, 1, 1)")
	must(t, err)
	must(t, db.Close())
	l.Audit(t, 0) // the INSERT reported success, and is gone
}
