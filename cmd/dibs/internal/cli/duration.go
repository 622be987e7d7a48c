package cli

import (
	"errors"
	"regexp"
	"strings"
	"time"

	str2duration "github.com/xhit/go-str2duration/v2"
)

// duration is a flag that takes 90s, 1h30m, 2d, 1w, 30min, or plain seconds as flock does.
type duration time.Duration

var (
	plainNumber = regexp.MustCompile(`^(\d+\.?\d*|\.\d+)$`)
	unitWord    = regexp.MustCompile(` ?(?:(s)ec(?:ond)?|(m)in(?:ute)?|(h)(?:ou)?r|(d)ay|(w)(?:ee)?k)s? ?`) // the groups are the units' short forms
	errDuration = errors.New("write a duration as 90s, 5m, 1h30m, 2d, 1w or plain seconds such as 0.5, up to 290 years")
)

func (d *duration) Set(text string) error {
	parsed, err := parseDuration(strings.TrimSpace(text))
	*d = duration(parsed)
	return err
}

func (d *duration) Type() string { return "DUR" }

func (d *duration) String() string {
	if *d == 0 {
		return "0" // pflag does not show this as a default, as it would "0s"
	}
	return time.Duration(*d).String()
}

func parseDuration(text string) (time.Duration, error) {
	if strings.HasPrefix(text, "-") {
		return 0, errors.New("a duration cannot be negative")
	}
	if plainNumber.MatchString(text) {
		text += "s"
	}
	parsed, err := str2duration.ParseDuration(unitWord.ReplaceAllString(text, "${1}${2}${3}${4}${5}"))
	if err != nil {
		return 0, errDuration
	}
	return parsed, nil
}
