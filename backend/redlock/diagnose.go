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

	findings := []driver.Finding{s.checkNodes(trouble), s.checkDuplicates(len(p.answers)), s.checkRoles(roles)}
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
	f := driver.Finding{Check: "nodes", Verdict: driver.OK, Detail: fmt.Sprintf("%d of %d nodes vote, and %d more may fail", voting, len(s.nodes), spare)}
	if parts == nil {
		return f
	}
	f.Verdict = driver.Warning
	if spare < 0 {
		f.Verdict, f.Detail = driver.Failed, fmt.Sprintf("%d of %d nodes vote, which is no majority", voting, len(s.nodes))
	}
	if why := s.refillFailure.Load(); why != nil {
		parts = append(parts, *why)
	}
	f.Detail += "; " + strings.Join(parts, "; ")
	f.Cure = "bring every node back as a primary; one that has lost its data is refilled from the others, and one that recovers needs only time"
	return f
}

func (s *store) checkDuplicates(answered int) driver.Finding {
	f := driver.Finding{Check: "duplicates", Verdict: driver.OK, Detail: "no server is listed twice"}
	if err := s.refusal(); err != nil {
		f.Verdict, f.Detail, f.Cure = driver.Failed, strings.TrimPrefix(err.Error(), driver.ErrInvalid.Error()+": "), "list each server once"
	} else if answered < len(s.nodes) {
		f.Verdict, f.Detail = driver.Unknown, "not every node could be identified"
	}
	return f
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
	having := func(role string) string {
		var names []string
		for i, n := range s.nodes {
			if roles[i] == role {
				names = append(names, n.name)
			}
		}
		return strings.Join(names, ", ")
	}
	f := driver.Finding{Check: "primaries", Verdict: driver.OK, Detail: "every node is a primary"}
	if names := having(replica); names != "" {
		f.Verdict, f.Detail = driver.Warning, "a replica has no vote of its own: "+names
		f.Cure = "list independent primaries, or run REPLICAOF NO ONE"
	} else if names := having(""); names != "" {
		f.Verdict, f.Detail = driver.Unknown, "cannot read the role of "+names
	}
	return f
}
