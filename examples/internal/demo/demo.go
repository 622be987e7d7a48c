// Package demo is the scaffolding of the examples: it opens the locks and a
// scratch database, and runs copies of the program as servers on loopback.
package demo

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	_ "modernc.org/sqlite"

	"github.com/dibs/dibs"
)

// Env is what all processes of an example share.
type Env struct {
	URL   string // of the store of locks
	Locks *dibs.Client
	DB    *sql.DB // the application's data: a SQLite file that lasts for this run

	dir string
}

// Serve makes the handler of a server process, from the arguments of [Env.Start].
type Serve func(ctx context.Context, env *Env, args []string) (http.Handler, error)

// Main parses the flags and calls run. In a process that [Env.Start] began, it
// serves instead.
func Main(run func(context.Context, *Env) error, serve Serve) {
	var err error
	if dir, isServer := os.LookupEnv(dirVariable); isServer {
		err = runServer(&Env{URL: os.Getenv(urlVariable), dir: dir}, serve)
	} else {
		err = runMain(run)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runMain(run func(context.Context, *Env) error) error {
	url := flag.String("url", "", "the store of locks, such as redis://localhost:6379 (default: a temporary SQLite file)")
	flag.Parse()
	if flag.NArg() > 0 {
		return errors.New("unexpected argument: name a store with -url, and see -help")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	dir, err := os.MkdirTemp("", "dibs-example")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	env := &Env{URL: cmp.Or(*url, "sqlite:"+filepath.ToSlash(filepath.Join(dir, "locks.db"))), dir: dir}
	return env.use(ctx, func() error { return run(ctx, env) })
}

func (e *Env) use(ctx context.Context, fn func() error) (err error) {
	if e.Locks, err = dibs.Open(ctx, e.URL); err != nil {
		return err
	}
	defer e.Locks.Close()
	const settings = "?_pragma=busy_timeout(60000)&_pragma=journal_mode(wal)&_pragma=synchronous(off)"
	if e.DB, err = sql.Open("sqlite", filepath.Join(e.dir, "data.db")+settings); err != nil {
		return err
	}
	defer e.DB.Close()
	e.DB.SetMaxIdleConns(crowd)
	return fn()
}
