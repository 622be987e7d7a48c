package etcdlock

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/background"
)

const compactionCure = "start every member with --auto-compaction-retention=1h, unless something else compacts the history"

// dbUsage is what a member shows of its database.
type dbUsage struct {
	used, quota float64 // in bytes
	compacts    bool    // by its command line: its environment and configuration file cannot be read
}

// checkCompaction asks every member, since only the leader compacts and any member may become the
// leader. A past compaction does not show that there will be another.
func (s *store) checkCompaction(ctx context.Context) (driver.Finding, error) {
	endpoints := s.client.Endpoints()
	members, errs := make([]dbUsage, len(endpoints)), make([]error, len(endpoints))
	background.Each(len(endpoints), len(endpoints), func(i int) { members[i], errs[i] = s.usageOf(ctx, endpoints[i]) })
	fullest := dbUsage{quota: 1}
	for _, h := range members {
		if h.quota > 0 && h.used/h.quota >= fullest.used/fullest.quota {
			fullest = h
		}
	}
	if fullest.used == 0 {
		return driver.Finding{}, errors.Join(errs...)
	}
	size := fmt.Sprintf("the database uses %.0f of its %.0f MB", fullest.used/1e6, fullest.quota/1e6)
	switch {
	case fullest.used > fullest.quota/2:
		return driver.Finding{
			Verdict: driver.Warning, Detail: size + "; when it is full, no lock can be taken, and no result of Once recorded",
			Cure: "run etcdctl compact, and keep less history with --auto-compaction-retention, or raise --quota-backend-bytes",
		}, nil
	case slices.ContainsFunc(members, func(h dbUsage) bool { return !h.compacts }):
		return driver.Finding{
			Verdict: driver.Unknown, Cure: compactionCure,
			Detail: size + "; each lock adds to its history, and not every member's command line shows that it compacts that",
		}, nil
	}
	return driver.Passf("every member compacts the history, and %s", size), nil
}

func (s *store) usageOf(ctx context.Context, endpoint string) (h dbUsage, _ error) {
	metrics, _, err := s.httpClient.get(ctx, endpoint, "/metrics")
	if err != nil {
		return h, err
	}
	h.used, h.quota = gauge(string(metrics), "etcd_mvcc_db_total_size_in_use_in_bytes"), gauge(string(metrics), "etcd_server_quota_backend_bytes")
	if h.used <= 0 || h.quota <= 0 {
		return dbUsage{}, fmt.Errorf("the metrics of %s do not show the database's size and quota", endpoint)
	}
	var vars struct{ Cmdline []string }
	if page, _, err := s.httpClient.get(ctx, endpoint, "/debug/vars"); err == nil && json.Unmarshal(page, &vars) == nil {
		h.compacts = setsRetention(vars.Cmdline)
	}
	return h, nil
}

// gauge returns the value of a metric, or 0 if it is missing.
func gauge(metrics, name string) float64 {
	_, rest, _ := strings.Cut(metrics, "\n"+name+" ")
	text, _, _ := strings.Cut(rest, "\n")
	value, _ := strconv.ParseFloat(text, 64)
	return value
}

// setsRetention reads a command line as etcd does: the last flag counts, and with a configuration
// file no flag does.
func setsRetention(args []string) bool {
	var retention string
	for i, arg := range args {
		name, value, joined := strings.Cut(strings.TrimLeft(arg, "-"), "=")
		if !joined && i+1 < len(args) {
			value = args[i+1]
		}
		switch name {
		case "config-file":
			return false
		case "auto-compaction-retention":
			retention = value
		}
	}
	number, _ := strconv.Atoi(retention)
	period, _ := time.ParseDuration(retention)
	return number > 0 || period > 0
}
