package redlock

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/dibs/dibs/backend/redlock/internal/quorum"
	"github.com/dibs/dibs/internal/driver"
)

// Diagnose reports on the set, and then on each node that answers.
func (s *store) Diagnose(ctx context.Context) []driver.Finding {
	p := s.survey().waitForAll(ctx, driver.CallTimeout)
	// New nodes are about to be admitted.
	forgetful := func(a answer) bool { return !s.nodes[a.node].standing.Load().voting }
	for start := time.Now(); slices.ContainsFunc(p.answers, forgetful) && s.refusal() == nil && time.Since(start) < driver.CallTimeout; {
		if !s.sleep(ctx, 10*time.Millisecond) {
			break
		}
	}
	trouble := slices.Repeat([]error{errSilent}, len(s.nodes))
	for _, a := range slices.Concat(p.answers, p.failed) {
		trouble[a.node] = a.err
		if a.err == nil && forgetful(a) {
			trouble[a.node] = errForgetful
		} else if a.err == nil {
			trouble[a.node] = a.abstention()
		}
	}

	roles, own := make([]string, len(s.nodes)), make([][]driver.Finding, len(s.nodes))
	var checks sync.WaitGroup
	for i, n := range s.nodes {
		_, refused := errors.AsType[redis.Error](trouble[i])
		answered := slices.ContainsFunc(p.answers, func(a answer) bool { return a.node == i })
		if answered || refused {
			checks.Go(func() { roles[i], own[i] = n.role(ctx, trouble[i]), n.Diagnose(ctx) })
		}
	}
	checks.Wait()

	findings := []driver.Finding{
		s.checkNodes(trouble).Named("nodes"), s.checkDuplicates(len(p.answers)).Named("duplicates"), s.checkRoles(roles).Named("primaries"),
	}
	for i, n := range s.nodes {
		for _, f := range own[i] {
			if risk := s.risk(f.Check); risk != "" && f.Verdict == driver.Warning {
				setting, _, _ := strings.Cut(f.Detail, ": ")
				f.Detail = setting + ": " + risk
			}
			if f.Verdict == driver.Failed && findings[0].Verdict != driver.Failed {
				f.Verdict = driver.Warning // the others make a majority
			}
			f.Detail = n.name + ": " + f.Detail
			findings = append(findings, f)
		}
	}
	return findings
}

// risk is what a warning about one node means for the set, where that differs from a server alone.
func (s *store) risk(check string) string {
	switch {
	case check == "eviction" && s.evictionAllowed:
		return "full nodes can drop a held lock or a Once record, and grant it again"
	case check == "eviction":
		return "a full node has no vote, and full nodes can drop a Once record for good"
	case check == "persistence":
		return fmt.Sprintf("if a majority restarts together, new locks wait %v and Once records can be lost", recoveryTime)
	case check == "replication":
		return fmt.Sprintf("if a majority fails over together, new locks wait %v and Once records can be lost", recoveryTime)
	}
	return ""
}

func (s *store) checkNodes(trouble []error) driver.Finding {
	var parts []string
	for i, err := range trouble {
		if err != nil {
			parts = append(parts, s.nodes[i].name+": "+err.Error())
		}
	}
	voting := len(s.nodes) - len(parts)
	spare := voting - quorum.Majority(len(s.nodes))
	tally := fmt.Sprintf("%d of %d nodes vote", voting, len(s.nodes))
	if parts == nil {
		return driver.Passf("%s, and %d more may fail", tally, spare)
	}
	if why := s.refillFailure.Load(); why != nil {
		parts = append(parts, *why)
	}
	const cure = "bring every node back as a primary; one that has lost its data is refilled from the others, and one that recovers needs only time"
	if spare < 0 {
		return driver.Fail(tally+", which is no majority; "+strings.Join(parts, "; "), cure)
	}
	return driver.Warn(fmt.Sprintf("%s, and %d more may fail; %s", tally, spare, strings.Join(parts, "; ")), cure)
}

func (s *store) checkDuplicates(answered int) driver.Finding {
	if err := s.refusal(); err != nil {
		return driver.Fail(strings.TrimPrefix(err.Error(), driver.ErrInvalid.Error()+": "), "list each server once")
	}
	if answered < len(s.nodes) {
		return driver.Finding{Verdict: driver.Unknown, Detail: "not every node could be identified"}
	}
	return driver.Passf("no server is listed twice")
}

const (
	primary = "master"
	replica = "slave"
)

// role is empty if the node does not tell.
func (n *node) role(ctx context.Context, trouble error) string {
	if trouble != nil && strings.Contains(trouble.Error(), "READONLY") {
		return replica
	}
	if n.cluster {
		return primary // the client finds them by itself
	}
	ctx, cancel := context.WithTimeout(ctx, driver.CallTimeout)
	defer cancel()
	info, _ := n.Client.Info(ctx, "replication").Result()
	for _, role := range []string{primary, replica} {
		if strings.Contains(info, "role:"+role) {
			return role
		}
	}
	return ""
}

func (s *store) checkRoles(roles []string) driver.Finding {
	having := map[string][]string{}
	for i, n := range s.nodes {
		having[roles[i]] = append(having[roles[i]], n.name)
	}
	switch {
	case having[replica] != nil:
		return driver.Warn("a replica has no vote of its own: "+strings.Join(having[replica], ", "), "list independent primaries, or run REPLICAOF NO ONE")
	case having[""] != nil:
		return driver.Finding{Verdict: driver.Unknown, Detail: "cannot read the role of " + strings.Join(having[""], ", ")}
	}
	return driver.Passf("every node is a primary")
}
