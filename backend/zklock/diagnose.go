package zklock

import (
	"context"
	"errors"
	"fmt"
	"path"
	"regexp"
	"strings"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/dibs/dibs/backend/zklock/internal/zksession"
	"github.com/dibs/dibs/internal/driver"
)

func (s *store) Diagnose(ctx context.Context) []driver.Finding {
	return []driver.Finding{
		s.checkTimeout(ctx), s.checkEnsemble(ctx), s.checkClock(ctx), s.checkACL(ctx),
		s.checkServers(ctx), s.checkQuota(ctx), s.checkBuffer(ctx),
	}
}

func unknown(check, what string, err error) driver.Finding {
	return driver.Finding{Check: check, Verdict: driver.Unknown, Detail: "cannot read " + what + ": " + err.Error()}
}

// timeoutBounds asks a server for the shortest and the longest TTL.
func (s *store) timeoutBounds(ctx context.Context, server zksession.Config) (bounds [2]time.Duration, _ error) {
	asked := []time.Duration{100 * time.Millisecond, 24 * time.Hour}
	err := inParallel(len(asked), func(i int) (err error) {
		bounds[i], err = call(ctx, s, nil, func(ctx context.Context) (time.Duration, error) {
			tempSession := zksession.Open(server, asked[i], s.client)
			defer tempSession.Close()
			// The handshake is enough: so short a session may expire before it can be used.
			if err := tempSession.Await(ctx); tempSession.Timeout() == 0 {
				return 0, err
			}
			return tempSession.Timeout(), nil
		})
		return err
	})
	return bounds, err
}

func (s *store) checkTimeout(ctx context.Context) driver.Finding {
	var bounds [2]time.Duration
	var source zksession.Config
	failure := errors.New("no server's name resolves")
	resolving, cancel := context.WithTimeout(ctx, driver.CallTimeout)
	defer cancel()
	for _, server := range s.Each(resolving) {
		switch own, err := s.timeoutBounds(ctx, server); {
		case err != nil:
			failure = err
		case bounds[0] == 0:
			bounds, source = own, server
		case own != bounds:
			return driver.Finding{Check: "timeout", Verdict: driver.Warning, Cure: "give all servers the same tickTime, minSessionTimeout and maxSessionTimeout",
				Detail: fmt.Sprintf("the bounds on a TTL differ, %v on %s and %v on %s: a session that moves can expire before its holder hears", bounds, source, own, server)}
		}
	}
	if bounds[0] == 0 {
		return unknown("timeout", "the session timeouts", failure)
	}
	f := driver.Finding{Check: "timeout", Verdict: driver.OK, Detail: fmt.Sprintf("the server clamps a TTL to between %v and %v", bounds[0], bounds[1])}
	switch granted := min(max(defaultTTL, bounds[0]), bounds[1]); {
	case granted > defaultTTL:
		f.Detail += fmt.Sprintf(": a crashed holder blocks its lock for %v, and not the default %v", granted, defaultTTL)
		f.Verdict, f.Cure = driver.Warning, "lower tickTime, and keep minSessionTimeout at two ticks"
	case granted < defaultTTL:
		f.Detail += fmt.Sprintf(": a holder loses its lock in an outage of %v, and not the default %v", granted, defaultTTL)
		f.Verdict, f.Cure = driver.Warning, "raise maxSessionTimeout on every server"
	}
	return f
}

func (s *store) checkEnsemble(ctx context.Context) driver.Finding {
	members, err := query(ctx, s, func(conn *session) ([]byte, error) {
		data, _, err := conn.Get(zksession.ConfigNode)
		return data, err
	})
	if err != nil {
		return unknown("ensemble", zksession.ConfigNode, err)
	}
	voters := strings.Count(string(members), ":participant")
	f := driver.Finding{Check: "ensemble", Verdict: driver.Warning, Cure: "run an ensemble of three or five servers"}
	switch {
	case voters >= 3:
		return driver.Finding{Check: "ensemble", Verdict: driver.OK, Detail: fmt.Sprintf("%d servers vote, and locks outlast the loss of %d", voters, (voters-1)/2)}
	case voters == 2:
		f.Detail = "2 servers vote: locking stops while either is down"
	default:
		f.Detail = "the server is standalone, or the only one that votes: locking stops while it is down, and tokens start again if its data is lost"
	}
	return f
}

func (s *store) checkClock(ctx context.Context) driver.Finding {
	return driver.CheckClock(func() (time.Time, error) {
		clock, err := query(ctx, s, s.readClock)
		if err != nil {
			return time.Time{}, err
		}
		return clock.leaderTime, nil
	})
}

func (s *store) checkACL(ctx context.Context) driver.Finding {
	acl, err := query(ctx, s, func(conn *session) ([]zk.ACL, error) {
		acl, _, err := conn.GetACL(s.root)
		if errors.Is(err, zk.ErrNoNode) {
			return s.acl, nil // what it will get
		}
		return acl, err
	})
	if err != nil {
		return unknown("acl", "the ACL of "+s.root, err)
	}
	f := driver.Finding{Check: "acl", Verdict: driver.Warning}
	for _, entry := range acl {
		if entry.Scheme == "world" && entry.Perms&^zk.PermRead != 0 {
			f.Detail = s.root + " is open: anyone who can connect can block locks, or make a lock's node and delete its holders"
			f.Cure = "put a user and password in the URL, and restrict the root to that user with setAcl"
			return f
		}
	}
	if s.Digest == "" {
		f.Detail = "the nodes under " + s.root + " are open: anyone who can connect can delete a holder"
		f.Cure = "put a user and password in the URL"
		return f
	}
	return driver.Finding{Check: "acl", Verdict: driver.OK, Detail: "only authorised users can change " + s.root + " and the nodes that this client makes"}
}

// checkQuota looks for a hard quota, which covers all that lies under its node.
func (s *store) checkQuota(ctx context.Context) driver.Finding {
	limited, err := query(ctx, s, func(conn *session) (string, error) {
		for node := s.root; node != "/"; node = path.Dir(node) {
			limits, _, err := conn.Get("/zookeeper/quota" + node + "/zookeeper_limits")
			err = ignore(err, zk.ErrNoNode)
			if err != nil || hardLimit.Match(limits) {
				return node, err
			}
		}
		return "", nil
	})
	switch {
	case err != nil:
		return unknown("quota", "the quotas", err)
	case limited != "":
		return driver.Finding{Check: "quota", Verdict: driver.Warning, Cure: "leave room for two nodes for each lock and each result, or use a soft quota",
			Detail: limited + " has a hard quota: once it is used up no lock is granted, and Once cannot record work that has run"}
	}
	return driver.Finding{Check: "quota", Verdict: driver.OK, Detail: "no hard quota covers " + s.root}
}

var hardLimit = regexp.MustCompile(`HardLimit=\d`)

// checkBuffer sends a read as large as the largest request of dibs. A server
// tells its limit in no other way than by hanging up.
func (s *store) checkBuffer(ctx context.Context) driver.Finding {
	hungUp, err := call(ctx, s, nil, func(ctx context.Context) (bool, error) {
		tempSession := zksession.Open(s.Config, defaultTTL, s.client)
		defer tempSession.Close()
		tries := 0
		err := tempSession.Do(ctx, func() error {
			tries++
			_, _, err := tempSession.Exists("/" + strings.Repeat("x", maxLoad))
			return err
		})
		if tries > 1 && zksession.Interrupted(err) {
			return true, nil
		}
		return false, err
	})
	switch {
	case err != nil:
		return unknown("buffer", "the limit on a request", err)
	case hungUp:
		return driver.Finding{Check: "buffer", Verdict: driver.Warning, Cure: "leave jute.maxbuffer at its default of 1 MB, or above, on every server",
			Detail: "the server hangs up on a request of 1 MB, as with a lowered jute.maxbuffer: large results cannot be recorded, and a client with many locks can lose them"}
	}
	return driver.Finding{Check: "buffer", Verdict: driver.OK, Detail: "the server takes requests of 1 MB"}
}
