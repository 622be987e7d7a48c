package natslock

import (
	"cmp"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/dibs/dibs"
)

var (
	schemes = map[string]bool{"nats": true, "tls": true, "ws": true, "wss": true}

	nextURL    = regexp.MustCompile(`(?i),\s*[a-z]+://`)
	bucketName = regexp.MustCompile(`^[\w-]+$`)

	errMalformed = invalid("write nats://user:password@host:port/bucket, with the password percent-encoded")
)

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %w", dibs.ErrInvalid, fmt.Errorf(format, args...))
}

// parse reads a URL, and the environment for what it leaves out. No error repeats a secret.
func parse(rawURL string) (options nats.Options, bucket string, err error) {
	list, query, _ := strings.Cut(rawURL, "?")
	servers, bucket, err := parseServers(list)
	if err != nil {
		return options, "", err
	}
	if strings.Contains(query, "@") && bucket == "" && !strings.Contains(list, "@") {
		return options, "", errMalformed // the query is the rest of a password with a ? in it
	}
	bucket = cmp.Or(bucket, "dibs")
	if !bucketName.MatchString(bucket) {
		return options, "", invalid("a bucket's name has only letters, digits, - and _")
	}
	inURL, err := settingsIn(query)
	if err != nil {
		return options, "", err
	}
	inContext, err := settingsOfContext(os.Getenv("NATS_CONTEXT"))
	if err != nil {
		return options, "", err
	}
	s := inURL.or(settingsInEnvironment()).or(inContext)
	if len(servers) == 0 && s.URL != "" {
		if servers, _, err = parseServers(s.URL); err != nil {
			return options, "", fmt.Errorf("NATS_URL, or the context's URL: %w", err)
		}
	}
	if len(servers) == 0 {
		return options, "", invalid("name a server, as in nats://host:port/bucket, or set NATS_URL")
	}
	if servers[0].User != nil {
		s.identity = identity{}
	}
	options = nats.GetDefaultOptions()
	options.Name = "dibs"
	for _, server := range servers {
		server.User = cmp.Or(server.User, servers[0].User)
		options.Servers = append(options.Servers, server.String())
	}
	return options, bucket, s.apply(&options)
}

// parseServers takes whole URLs with commas between, as the nats command does, or several hosts in one.
func parseServers(list string) (servers []*url.URL, bucket string, _ error) {
	for list != "" {
		one := list
		list = ""
		if at := nextURL.FindStringIndex(one); at != nil {
			one, list = one[:at[0]], strings.TrimSpace(one[at[0]+1:])
		}
		scheme, rest, found := strings.Cut(one, "://")
		if !found {
			scheme, rest = "nats", one
		}
		authority, path, _ := strings.Cut(rest, "/")
		if !schemes[strings.ToLower(scheme)] || strings.Contains(path, "@") || strings.Contains(one, "#") {
			return nil, "", errMalformed
		}
		path = strings.Trim(path, "/")
		bucket = cmp.Or(bucket, path)
		if path != "" && path != bucket {
			return nil, "", invalid("the servers in the URL name different buckets")
		}
		if authority == "" {
			continue
		}
		hostsAt := strings.LastIndexByte(authority, '@') + 1
		for host := range strings.SplitSeq(authority[hostsAt:], ",") {
			server, err := url.Parse(scheme + "://" + authority[:hostsAt] + strings.TrimSpace(host)) // its error would show the password
			if err != nil || server.Host == "" {
				return nil, "", errMalformed
			}
			servers = append(servers, server)
		}
	}
	return servers, bucket, nil
}
