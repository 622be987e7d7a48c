package cli

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/adrg/xdg"
	"github.com/spf13/cobra"

	"github.com/dibs/dibs"
)

const (
	urlVariable = "DIBS_URL"
	localStore  = "local"
	localNotice = "dibs: neither --url nor DIBS_URL is set, so locks cover this host only (DIBS_URL=local silences this)"
)

// address is where the locks are.
type address struct {
	url       string
	localPath string // set for the local store
	defaulted bool   // neither --url nor DIBS_URL is set
}

// resolveStore reads the user's choice of a store from --url or DIBS_URL.
func resolveStore(cmd *cobra.Command) (address, error) {
	source := urlVariable
	chosen, set := os.LookupEnv(urlVariable)
	if flag := cmd.Flag("url"); flag.Changed {
		source, chosen, set = "--url", flag.Value.String(), true
	}
	chosen = strings.TrimSpace(chosen)
	switch {
	case set && chosen == "":
		return address{}, invalidf("%s is empty: give a URL, or %q for this host only", source, localStore)
	case strings.HasPrefix(strings.ToLower(chosen), "mem:"):
		return address{}, invalidf("mem:// lives inside one process, so it would lock nobody out: use %q", localStore)
	case set && chosen != localStore:
		return address{url: chosen}, nil
	}
	// Without a home xdg falls back on /, so root's services and its shell would not share locks.
	if _, err := os.UserHomeDir(); err != nil && !filepath.IsAbs(os.Getenv("XDG_STATE_HOME")) {
		return address{}, invalidf("the local store needs a state folder, and %v: set that or XDG_STATE_HOME, or give a URL", err)
	}
	// xdg.StateFile would create the folder before the input is checked.
	path := filepath.Join(xdg.StateHome, "dibs", "locks.db")
	return address{url: sqliteURL(path), localPath: path, defaulted: !set}, nil
}

func sqliteURL(path string) string {
	path = filepath.ToSlash(path)
	if !strings.HasPrefix(path, "/") { // a drive letter
		path = "/" + path
	}
	return (&url.URL{Scheme: "sqlite", Path: path}).String()
}

func (a address) open(ctx context.Context, openOpts openOptions, opts ...dibs.ClientOption) (*connection, error) {
	if a.localPath != "" && openOpts.ReadOnly {
		openOpts.FolderOptional = true
	} else if a.localPath != "" {
		if err := os.MkdirAll(filepath.Dir(a.localPath), 0o700); err != nil {
			return nil, fmt.Errorf("%w: the local store needs a state folder (set XDG_STATE_HOME): %w", dibs.ErrUnavailable, err)
		}
	}
	return openClient(ctx, a.url, openOpts, opts)
}

// openStore connects, and says so if the store is local by default.
func openStore(ctx context.Context, cmd *cobra.Command, openOpts openOptions, opts ...dibs.ClientOption) (*connection, error) {
	addr, err := resolveStore(cmd)
	if err != nil {
		return nil, err
	}
	client, err := addr.open(ctx, openOpts, opts...)
	if err == nil && addr.defaulted {
		cmd.PrintErrln(localNotice)
	}
	return client, err
}
