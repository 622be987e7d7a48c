package pglock

import (
	"context"
	sqldriver "database/sql/driver"
	"errors"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
)

// attempts lists the ways in which pgx will try to connect.
func attempts(c *pgconn.Config) []*pgconn.FallbackConfig {
	return append([]*pgconn.FallbackConfig{{Host: c.Host, Port: c.Port, TLSConfig: c.TLSConfig}}, c.Fallbacks...)
}

// splitByHost returns a configuration for each host, with that host's attempts.
func splitByHost(config *pgx.ConnConfig) (hosts []pgx.ConnConfig) {
	for _, attempt := range attempts(&config.Config) {
		if last := len(hosts) - 1; last >= 0 && hosts[last].Host == attempt.Host && hosts[last].Port == attempt.Port {
			hosts[last].Fallbacks = append(hosts[last].Fallbacks, attempt)
			continue
		}
		host := *config
		host.Host, host.Port, host.TLSConfig, host.Fallbacks = attempt.Host, attempt.Port, attempt.TLSConfig, nil
		hosts = append(hosts, host)
	}
	return hosts
}

// hostList tries first the host that last served. pgx would begin at the top each
// time, where a silent host makes every new connection slower than a call may be.
type hostList struct {
	hosts []pgx.ConnConfig
	last  atomic.Int64
}

func (l *hostList) Driver() sqldriver.Driver { return stdlib.GetConnector(l.hosts[0]).Driver() }

func (l *hostList) Connect(ctx context.Context) (sqldriver.Conn, error) {
	var failures []error
	first := int(l.last.Load())
	for i := range l.hosts {
		next := (first + i) % len(l.hosts)
		conn, err := stdlib.GetConnector(l.hosts[next]).Connect(ctx)
		if err == nil {
			l.last.Store(int64(next))
			return conn, nil
		}
		failures = append(failures, err)
		if ctx.Err() != nil {
			break
		}
	}
	return nil, errors.Join(failures...)
}
