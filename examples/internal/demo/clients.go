package demo

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"

	"golang.org/x/sync/errgroup"
)

const crowd = 50

var client = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: crowd}}

// Crowd calls visit for each number below n, 50 at a time, and stops at the first error.
func Crowd(ctx context.Context, n int, visit func(ctx context.Context, i int) error) error {
	group, visits := errgroup.WithContext(ctx)
	group.SetLimit(crowd)
	for i := 0; i < n && visits.Err() == nil; i++ {
		group.Go(func() error { return visit(visits, i) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}

// Reply is a response, read whole.
type Reply struct {
	Status int
	Header http.Header
	Body   string
}

// Post sends a request without a body. A 5xx status is an error.
func Post(ctx context.Context, url string, header http.Header) (Reply, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, nil)
	if err != nil {
		return Reply{}, err
	}
	if header != nil {
		request.Header = header
	}
	response, err := client.Do(request)
	if err != nil {
		return Reply{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	reply := Reply{response.StatusCode, response.Header, strings.TrimSpace(string(body))}
	if err == nil && reply.Status >= http.StatusInternalServerError {
		err = fmt.Errorf("%s: %s", response.Status, reply.Body)
	}
	return reply, err
}

// Handler answers with the text that fn returns, or with 503 and its error.
func Handler(fn func(*http.Request) (string, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		text, err := fn(r)
		if err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		_, _ = io.WriteString(w, text)
	})
}
