package etcdlock

import (
	"context"
	"fmt"
	"slices"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/background"
)

const (
	spaceCure = "free space with etcdctl compact and etcdctl defrag, then run etcdctl alarm disarm"

	// defaultShortestLease is in seconds, and follows from the default election timeout.
	defaultShortestLease = 2
)

func (s *store) Diagnose(ctx context.Context) []driver.Finding {
	checks := []struct {
		name string
		run  func(context.Context) (driver.Finding, error)
	}{
		{"endpoints", s.checkEndpoints}, {"members", s.checkMembers}, {"alarms", s.checkAlarms},
		{"compaction", s.checkCompaction}, {"ttl", s.checkTTL},
	}
	findings := make([]driver.Finding, len(checks))
	background.Each(len(checks), len(checks), func(i int) {
		finding, err := call(ctx, s, checks[i].run)
		if err != nil {
			finding = driver.Finding{Verdict: driver.Unknown, Detail: err.Error()}
		}
		findings[i] = finding.Named(checks[i].name)
	})
	return findings
}

func (s *store) checkEndpoints(ctx context.Context) (driver.Finding, error) {
	endpoints := s.client.Endpoints()
	statuses, errs := make([]*clientv3.StatusResponse, len(endpoints)), make([]error, len(endpoints))
	background.Each(len(endpoints), len(endpoints), func(i int) { statuses[i], errs[i] = s.client.Status(ctx, endpoints[i]) })
	var silent []string
	var first *clientv3.StatusResponse
	for i, status := range statuses {
		switch {
		case errs[i] != nil:
			silent = append(silent, endpoints[i])
		case first == nil:
			first = status
		case status.Header.ClusterId != first.Header.ClusterId:
			return driver.Fail(fmt.Sprintf("%s and %s belong to different clusters, so two clients can hold one lock", endpoints[slices.Index(statuses, first)], endpoints[i]),
				"name the members of one cluster"), nil
		}
	}
	switch {
	case first == nil:
		return driver.Finding{}, errs[0]
	case len(silent) > 0:
		return driver.Warn("no answer from "+strings.Join(silent, ", "), "start it, or take it out of the URL"), nil
	}
	return driver.Passf("all %d answer, as one cluster of etcd %s", len(endpoints), first.Version), nil
}

func (s *store) checkMembers(ctx context.Context) (driver.Finding, error) {
	list, err := s.client.MemberList(ctx)
	if err != nil {
		return driver.Finding{}, err
	}
	voters := 0
	for _, member := range list.Members {
		if !member.IsLearner {
			voters++
		}
	}
	if voters < 3 {
		return driver.Warn(fmt.Sprintf("the cluster has %d of the 3 voting members that it takes to survive the loss of one", voters), "run three members"), nil
	}
	return driver.Passf("%d voting members, of which %d may fail", voters, (voters-1)/2), nil
}

func (s *store) checkAlarms(ctx context.Context) (driver.Finding, error) {
	list, err := s.client.AlarmList(ctx)
	if err != nil {
		return driver.Finding{}, err
	}
	if len(list.Alarms) == 0 {
		return driver.Passf("none is raised"), nil
	}
	alarm, cure := list.Alarms[0].Alarm.String(), "replace the member that etcdctl alarm list names"
	if alarm == "NOSPACE" {
		cure = spaceCure
	}
	return driver.Fail("the alarm "+alarm+" is raised, so no lock can be taken, and no result of Once recorded", cure), nil
}

func (s *store) checkTTL(ctx context.Context) (driver.Finding, error) {
	shortest, err := s.client.Grant(ctx, 1)
	if err != nil {
		return driver.Finding{}, err
	}
	if shortest.TTL > defaultShortestLease {
		return driver.Warn(fmt.Sprintf("a crashed holder keeps its lock for at least %d s, whatever its TTL", shortest.TTL),
			"lower etcd's --election-timeout if shorter TTLs matter"), nil
	}
	return driver.Passf("etcd's shortest lease is %d s", shortest.TTL), nil
}
