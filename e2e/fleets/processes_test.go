//go:build unix

package fleets

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/shardboard"
)

const (
	memberVariable = "DIBS_FLEETS_MEMBER_OF" // a store's URL
	shardCount     = 24
)

func TestMain(m *testing.M) {
	if url := os.Getenv(memberVariable); url != "" {
		log.Fatal(runMember(url))
	}
	os.Exit(m.Run())
}

// runMember prints each term on a shard as it begins, and as it ends.
func runMember(url string) error {
	go func() { // stdin closes when the test dies
		_, _ = fmt.Scan(new(string))
		os.Exit(0)
	}()
	locks, err := dibs.Open(context.Background(), url, dibs.WithTTL(2*time.Second))
	if err != nil {
		return err
	}
	return locks.Spread(context.Background(), "g", shardboard.Shards(0, shardCount), func(ctx context.Context, shard string) error {
		lease := dibs.FromContext(ctx, "g/"+shard)
		note := func(working bool) { // the time is read first, so a freeze in between cannot stretch the term
			now := time.Now()
			if until := lease.ValidUntil(); until.Before(now) {
				now = until
			}
			fmt.Println(shard, lease.Token(), working, now.UnixNano())
		}
		note(true)
		defer note(false)
		<-ctx.Done()
		time.Sleep(200 * time.Millisecond)
		return nil
	})
}

type term struct {
	member       int
	shard        string
	token        int64
	began, ended int64 // the latter is 0 while it lasts, and if its member was killed
}

type processes struct {
	*testing.T
	url     string
	members []*os.Process

	mu    sync.Mutex
	terms []*term
}

func (p *processes) start() {
	self, err := os.Executable()
	must(p, err)
	cmd, member := exec.Command(self), len(p.members)
	cmd.Env = append(os.Environ(), memberVariable+"="+p.url)
	_, err = cmd.StdinPipe()
	must(p, err)
	notes, err := cmd.StdoutPipe()
	must(p, err)
	must(p, cmd.Start())
	p.members = append(p.members, cmd.Process)
	p.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	go func() {
		for own := map[string]*term{}; ; {
			t, working := &term{member: member}, false
			if _, err := fmt.Fscanln(notes, &t.shard, &t.token, &working, &t.began); err != nil {
				return
			}
			p.mu.Lock()
			if working {
				own[t.shard], p.terms = t, append(p.terms, t)
			} else {
				own[t.shard].ended = t.began
			}
			p.mu.Unlock()
		}
	}()
}

// await waits until each of these members works on at least so many shards.
func (p *processes) await(least int, members ...int) {
	p.Helper()
	rig.Eventually(p, "the shards have moved", func() error {
		p.mu.Lock()
		defer p.mu.Unlock()
		latest, loads := map[string]*term{}, map[int]int{}
		for _, t := range p.terms {
			if latest[t.shard] == nil || latest[t.shard].token < t.token {
				latest[t.shard] = t
			}
		}
		for _, t := range latest {
			if t.ended == 0 {
				loads[t.member]++
			}
		}
		for _, member := range members {
			if loads[member] < least {
				return fmt.Errorf("the loads are %v", loads)
			}
		}
		return nil
	})
}

func TestMembersFreezeAndDieInTheMiddleOfARebalance(t *testing.T) {
	for _, store := range stores {
		t.Run(store.name, func(t *testing.T) {
			t.Parallel()
			p := &processes{T: t}
			p.url, _ = store.start(t)
			p.start()
			p.start()
			p.await(shardCount/2, 0, 1)

			p.start()
			p.await(1, 2)
			must(t, p.members[0].Signal(syscall.SIGSTOP))
			p.await(shardCount/2, 1, 2)

			must(t, p.members[0].Signal(syscall.SIGCONT))
			p.await(1, 0)
			must(t, p.members[1].Kill())
			p.await(shardCount/2, 0, 2)

			p.mu.Lock()
			defer p.mu.Unlock()
			for _, a := range p.terms {
				for _, b := range p.terms {
					if a != b && a.shard == b.shard && a.token <= b.token && max(a.began, a.ended) > b.began {
						t.Errorf("these terms overlap: %+v and %+v", a, b)
					}
				}
			}
		})
	}
}
