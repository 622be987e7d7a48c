package driver

import (
	"maps"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"
)

// opened is a Driver that was reached by a URL.
type opened struct {
	Driver
	address string
}

func (o opened) Capabilities() Capabilities {
	can := o.Driver.Capabilities()
	can.Address = o.address
	return can
}

// addressOf returns where a URL leads, without who logs in. It is "" if that cannot be told.
func addressOf(rawURL string) string {
	u, err := url.Parse(rawURL)
	if err != nil {
		return ""
	}
	query := u.Query()
	maps.DeleteFunc(query, func(name string, _ []string) bool {
		return slices.ContainsFunc([]string{"user", "pass", "secret", "token", "key", "cred", "auth"}, func(word string) bool {
			return strings.Contains(strings.ToLower(name), word)
		})
	})
	u.User, u.RawQuery, u.Fragment = nil, query.Encode(), ""
	if ip, _ := netip.ParseAddr(u.Hostname()); ip.IsLoopback() || u.Hostname() == "localhost" || u.Host == "" {
		u.Fragment, _ = os.Hostname() // on another host, the same URL leads elsewhere
	}
	return u.String()
}
