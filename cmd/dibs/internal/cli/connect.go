package cli

import (
	"context"
	"errors"
	"os"
	"regexp"
	"sync"
	"time"

	"github.com/dibs/dibs"
)

// authFailure matches each store's errors for bad credentials, which waiting will not fix. It uses phrases,
// since single words would also match the names of hosts and databases.
var authFailure = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`WRONGPASS |NOAUTH |NOPERM |SQLSTATE 28|Error (1044|1045|1130)\b|` +
		`denies access|clients that authenticate|digest authentication|wants a user|cannot log in to MongoDB|` +
		`no AWS credentials|did not print credentials|aws sso login|session token has expired|does not know the AWS access key|` +
		`rejects the request's signature|is denied on |region is wrong|` +
		`(?i:authorization violation|authentication failed|permission denied|credentials are wrong|unknown authority)`)
})

// connect opens the store. A -w also covers the wait for a store that is not up yet, as at boot.
func (f *acquireFlags) connect(ctx context.Context, openOpts openOptions, t terms) (*connection, error) {
	openOpts.OneCaller = true
	const firstPause, longestPause = 100 * time.Millisecond, 2 * time.Second
	began := time.Now()
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		client, err := openStore(ctx, f.cmd, openOpts, f.options(t)...)
		if err == nil {
			t.began = time.Now()
			client.terms = t
		}
		left := time.Duration(f.wait) - time.Since(began)
		retryable := errors.Is(err, dibs.ErrUnavailable) && !authFailure().MatchString(err.Error())
		if !retryable || left <= 0 || ctx.Err() != nil {
			return client, err
		}
		if pause == firstPause && (f.verbose || supportsEscapes(os.Stderr)) {
			f.cmd.PrintErrln("dibs: waiting:", errorText(err))
		}
		pause := min(pause, left)
		if !sleep(ctx, pause) {
			return nil, ctx.Err()
		}
		t.wait = max(left-pause, time.Millisecond) // 0 would wait out a recovery
	}
}
