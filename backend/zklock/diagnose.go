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
		s.checkTimeout(ctx).Named("timeout"), s.checkEnsemble(ctx).Named("ensemble"), s.checkClock(ctx), s.checkACL(ctx).Named("acl"),
		s.checkServers(ctx).Named("servers"), s.checkQuota(ctx).Named("quota"), s.checkBuffer(ctx).Named("buffer"),
	}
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
			return driver.Warn(fmt.Sprintf("the bounds on a TTL differ, %v on %s and %v on %s: a session that moves can expire before its holder hears", bounds, source, own, server),
				"give all servers the same tickTime, minSessionTimeout and maxSessionTimeout")
		}
	}
	if bounds[0] == 0 {
		return driver.CannotRead("the session timeouts", failure)
	}
	clamps := fmt.Sprintf("the server clamps a TTL to between %v and %v", bounds[0], bounds[1])
	switch granted := min(max(defaultTTL, bounds[0]), bounds[1]); {
	case granted > defaultTTL:
		return driver.Warn(fmt.Sprintf("%s: a crashed holder blocks its lock for %v, and not the default %v", clamps, granted, defaultTTL),
			"lower tickTime, and keep minSessionTimeout at two ticks")
	case granted < defaultTTL:
		return driver.Warn(fmt.Sprintf("%s: a holder loses its lock in an outage of %v, and not the default %v", clamps, granted, defaultTTL),
			"raise maxSessionTimeout on every server")
	}
	return driver.Passf("%s", clamps)
}

func (s *store) checkEnsemble(ctx context.Context) driver.Finding {
	members, err := query(ctx, s, func(conn *session) ([]byte, error) {
		data, _, err := conn.Get(zksession.ConfigNode)
		return data, err
	})
	if err != nil {
		return driver.CannotRead(zksession.ConfigNode, err)
	}
	const cure = "run an ensemble of three or five servers"
	switch voters := strings.Count(string(members), ":participant"); {
	case voters >= 3:
		return driver.Passf("%d servers vote, and locks outlast the loss of %d", voters, (voters-1)/2)
	case voters == 2:
		return driver.Warn("2 servers vote: locking stops while either is down", cure)
	}
	return driver.Warn("the server is standalone, or the only one that votes: locking stops while it is down, and tokens start again if its data is lost", cure)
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
		return driver.CannotRead("the ACL of "+s.root, err)
	}
	for _, entry := range acl {
		if entry.Scheme == "world" && entry.Perms&^zk.PermRead != 0 {
			return driver.Warn(s.root+" is open: anyone who can connect can block locks, or make a lock's node and delete its holders",
				"put a user and password in the URL, and restrict the root to that user with setAcl")
		}
	}
	if s.Digest == "" {
		return driver.Warn("the nodes under "+s.root+" are open: anyone who can connect can delete a holder",
			"put a user and password in the URL")
	}
	return driver.Passf("only authorised users can change %s and the nodes that this client makes", s.root)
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
		return driver.CannotRead("the quotas", err)
	case limited != "":
		return driver.Warn(limited+" has a hard quota: once it is used up no lock is granted, and Once cannot record work that has run",
			"leave room for two nodes for each lock and each result, or use a soft quota")
	}
	return driver.Passf("no hard quota covers %s", s.root)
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
		return driver.CannotRead("the limit on a request", err)
	case hungUp:
		return driver.Warn("the server hangs up on a request of 1 MB, as with a lowered jute.maxbuffer: large results cannot be recorded, and a client with many locks can lose them",
			"leave jute.maxbuffer at its default of 1 MB, or above, on every server")
	}
	return driver.Passf("the server takes requests of 1 MB")
}
