package tailored

import (
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	_ "github.com/jackc/pgx/v5/stdlib" // registers "pgx"
	"github.com/lib/pq"

	"retry-toolbox/checks/snippets"
)

var socketDir = flag.String("postgres", "", "the folder that holds a Postgres server's socket")

func bySQLState(*testing.T) bool {
	return snippets.IsSQLiteBusy(fmt.Errorf("wrapped: %w", &pgconn.PgError{Code: "40001"})) &&
		snippets.IsSQLiteBusy(&pq.Error{Code: "40P01"}) && !snippets.IsSQLiteBusy(&pq.Error{Code: "23505"})
}

// A conflict is a transaction that adds to the counters. The workers meet inside
// their first one, so they are sure to conflict.
type conflict struct {
	name                string
	workers, each, adds int
	tx                  func(tx *sql.Tx, worker int, meet func()) error
}

func add(tx *sql.Tx, id int) error {
	_, err := tx.Exec("UPDATE counters SET n = n + 1 WHERE id = $1", id)
	return err
}

var conflicts = []conflict{
	{"read and then write", 16, 25, 1, func(tx *sql.Tx, worker int, meet func()) error {
		var n int
		if err := tx.QueryRow("SELECT n FROM counters WHERE id = $1", worker%2).Scan(&n); err != nil {
			return err
		}
		meet()
		_, err := tx.Exec("UPDATE counters SET n = $1 WHERE id = $2", n+1, worker%2)
		return err
	}},
	{"deadlock", 2, 1, 2, func(tx *sql.Tx, worker int, meet func()) error {
		if err := add(tx, worker); err != nil {
			return err
		}
		meet()
		return add(tx, 1-worker)
	}},
	{"failure at COMMIT", 2, 1, 1, func(tx *sql.Tx, worker int, meet func()) error {
		if err := tx.QueryRow("SELECT sum(n) FROM counters").Scan(new(int)); err != nil {
			return err
		}
		defer meet()
		return add(tx, worker)
	}},
}

// run returns how many transactions failed, and checks that each other one counts once.
func (c conflict) run(t *testing.T, db *sql.DB) int {
	if _, err := db.Exec("DROP TABLE IF EXISTS counters; CREATE TABLE counters AS SELECT generate_series(0, 1) id, 0 n"); err != nil {
		t.Fatal(err)
	}
	var failed atomic.Int64
	var met, done sync.WaitGroup
	met.Add(c.workers)
	for worker := range c.workers {
		meet := sync.OnceFunc(func() { met.Done(); met.Wait() })
		done.Go(func() {
			defer meet()
			for range c.each {
				opts := &sql.TxOptions{Isolation: sql.LevelSerializable}
				if snippets.RetryTx(t.Context(), db, opts, func(tx *sql.Tx) error { return c.tx(tx, worker, meet) }) != nil {
					failed.Add(1)
				}
			}
		})
	}
	done.Wait()
	var sum int
	if err := db.QueryRow("SELECT sum(n) FROM counters").Scan(&sum); err != nil || sum != (c.workers*c.each-int(failed.Load()))*c.adds {
		t.Errorf("%s: the counters add up to %d after %d failures: %v", c.name, sum, failed.Load(), err)
	}
	return int(failed.Load())
}

// wantDeadConnectionsReplaced has the server close the pool's idle connections.
func wantDeadConnectionsReplaced(t *testing.T, db *sql.DB) {
	fill := conflict{"fill the pool", 16, 1, 0, func(_ *sql.Tx, _ int, meet func()) error { meet(); return nil }}
	for range 3 {
		fill.run(t, db)
		killer, err := db.Conn(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		const kill = "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid != pg_backend_pid()"
		_, err = killer.ExecContext(t.Context(), kill)
		dead := db.Stats().Idle
		err = errors.Join(err, snippets.RetryTx(t.Context(), db, nil, func(tx *sql.Tx) error { return add(tx, 0) }), killer.Close())
		if err != nil || dead < 10 {
			t.Fatalf("with %d dead connections in the pool: %v", dead, err)
		}
	}
}

// With the edit no transaction may fail. Without it, some must.
func TestOnPostgres(t *testing.T) {
	if *socketDir == "" {
		t.Skip("../postgres_test.go starts a server and then runs this")
	}
	for _, driver := range []string{"pgx", "postgres"} {
		db, err := sql.Open(driver, "user=postgres dbname=postgres port=5432 sslmode=disable host="+*socketDir)
		if err != nil {
			t.Fatal(err)
		}
		db.SetMaxIdleConns(16)
		for _, c := range conflicts {
			failed := c.run(t, db)
			t.Logf("%s, %s: %d of %d failed", driver, c.name, failed, c.workers*c.each)
			if (failed == 0) != (*edit != "") {
				t.Fail()
			}
		}
		if driver == "postgres" {
			wantDeadConnectionsReplaced(t, db)
		}
		if err := db.Close(); err != nil {
			t.Error(err)
		}
	}
}
