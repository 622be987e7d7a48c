package redislock

import (
	"errors"
	"strings"
	"testing"

	"github.com/dibs/dibs/internal/store/redisnode"
	"github.com/dibs/dibs/internal/testkit/urlfuzz"
)

func FuzzURL(f *testing.F) {
	urlfuzz.Run(f, "redis", "prefix=p&master_name=m&addr=h:1&scripts=off&pool_size=3", func(url string) error {
		u, err := parseURL(url)
		if err != nil {
			return err
		}
		takeConfig(u)
		err = u.Err()
		_, optionsErr := redisnode.ClientOptions(u, strings.Trim(u.Path, "/"))
		return errors.Join(err, optionsErr)
	})
}
