package redlock_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/peek"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/redisrig"
)

func (s *set) listed(locks *dibs.Client) (names []string) {
	for status, err := range locks.List(ctx, "") {
		s.must(err)
		names = append(names, status.Name)
	}
	return slices.Sorted(slices.Values(names))
}

func TestInspectListAndBreakGoByMajority(t *testing.T) {
	t.Parallel()
	s := startSet(t, 5)
	operator := s.found()
	bare := s.acquire(s.client(2, 3, 4), "bare", dibs.WithTTL(time.Hour))
	for node, admin := range s.admins[:3] {
		s.must(admin.Set(ctx, "lock:foreign", "theirs", time.Hour).Err())
		if node < 2 {
			s.must(admin.Set(ctx, "lock:leftover", "dibs1 "+strings.Repeat("a", 32)+` 1 1 exclusive 0 {"host":"h","pid":1}`, time.Hour).Err())
		}
	}
	if names := s.listed(operator); !slices.Equal(names, []string{"bare", "foreign"}) {
		t.Fatalf("the locks are %q", names)
	}
	if names := s.listed(s.client(0, 1, 2)); !slices.Contains(names, "bare") {
		t.Fatalf("a lock that may have a majority is not among %q", names)
	}
	status, err := operator.Inspect(ctx, "foreign")
	if err != nil || len(status.Holders) != 1 || !status.Holders[0].Foreign || status.Holders[0].Remaining <= 0 {
		t.Fatalf("got %+v, %v", status, err)
	}
	s.wantErr(s.try(operator, "foreign"), dibs.ErrBusy)
	s.must(s.try(operator, "leftover"))

	if broken, err := operator.Break(ctx, "foreign", strings.Repeat("a", 32)); broken || err != nil || len(s.having("foreign")) < 3 {
		t.Fatalf("breaking a foreign lock gave %v, %v", broken, err)
	}
	if broken, err := s.client(0, 1, 2).Break(ctx, "bare", peek.ID(bare)); !broken || err != nil {
		t.Fatalf("Break gave %v, %v", broken, err)
	}
	s.acquire(operator, "bare")

	time.AfterFunc(50*time.Millisecond, func() { s.admins[0].Del(ctx, "lock:foreign") })
	s.acquire(operator, "foreign")
}

func (s *set) wantFinding(findings []driver.Finding, check string, verdict driver.Verdict, mention string) {
	s.Helper()
	if !slices.ContainsFunc(findings, func(f driver.Finding) bool {
		return f.Check == check && f.Verdict == verdict && strings.Contains(f.Detail, mention) && (f.Cure != "" || verdict == driver.OK || verdict == driver.Unknown)
	}) {
		s.Fatalf("no %s finding is %s and mentions %q: %+v", check, verdict, mention, findings)
	}
}

func TestDiagnoseFindsNodesThatAreDownDuplicatesOrReplicas(t *testing.T) {
	t.Parallel()
	servers := startSet(t, 4)
	addrs := servers.addrs()
	diagnose := func(addrs ...string) []driver.Finding {
		d, _ := servers.fresh(t).driver(addrs...)
		return d.Diagnose(ctx)
	}
	s := servers

	findings := diagnose(addrs[:3]...)
	s.wantFinding(findings, "nodes", driver.OK, "3 of 3")
	s.wantFinding(findings, "duplicates", driver.OK, "")
	s.wantFinding(findings, "primaries", driver.OK, "")
	for _, addr := range addrs[:3] {
		s.wantFinding(findings, "clock", driver.OK, addr)
		s.wantFinding(findings, "persistence", driver.Warning, addr+": there is no append-only file: if a majority restarts together")
	}

	dead := rig.Addr(rig.FreePort(t))
	findings = diagnose(addrs[0], addrs[1], dead)
	s.wantFinding(findings, "nodes", driver.Warning, dead)
	s.wantFinding(findings, "duplicates", driver.Unknown, "")
	s.wantFinding(findings, "primaries", driver.Unknown, dead)
	s.wantFinding(diagnose(addrs[0], dead, rig.Addr(rig.FreePort(t))), "nodes", driver.Failed, dead)

	alias := rig.NewProxy(t, addrs[0]).Addr
	s.wantFinding(diagnose(addrs[0], addrs[1], alias), "duplicates", driver.Failed, alias)

	host, port, _ := strings.Cut(addrs[3], ":")
	replica := redisrig.Start(t, "--replicaof", host, port)
	findings = diagnose(addrs[0], addrs[1], replica.Addr)
	s.wantFinding(findings, "primaries", driver.Warning, replica.Addr)
	s.wantFinding(findings, "nodes", driver.Warning, replica.Addr)
}
