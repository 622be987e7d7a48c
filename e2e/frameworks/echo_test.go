package frameworks

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/labstack/echo/v4"
	layer "github.com/labstack/echo/v4/middleware"
)

func echoShop(s *shop, chain ...echo.MiddlewareFunc) *echo.Echo {
	e := echo.New()
	e.Logger.SetOutput(io.Discard)
	e.Use(layer.Recover())
	e.POST("/:scenario", func(c echo.Context) error {
		s.runs.Add(1)
		switch c.Param("scenario") {
		case "created":
			return c.Stream(201, echo.MIMEApplicationJSON, c.Request().Body)
		case "large":
			return c.String(200, strings.Repeat("x", 100_000))
		case "empty":
			return c.NoContent(204)
		case "silent":
			return nil
		case "moved":
			return c.Redirect(303, "/there")
		case "refused":
			return c.JSON(403, "no")
		case "declined":
			return echo.NewHTTPError(402, "declined")
		case "broken":
			return errors.New("broken")
		case "torn":
			_ = c.String(201, "half")
		}
		panic("boom")
	}, chain...)
	return e
}

// echoAdapter is a hand-written adapter from net/http middleware to Echo's.
func echoAdapter(once middleware, outer func(echo.Context) http.ResponseWriter, swap func(echo.Context, http.ResponseWriter)) echo.MiddlewareFunc {
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) (err error) {
			once(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				c.SetRequest(r)
				swap(c, w)
				err = next(c)
			})).ServeHTTP(outer(c), c.Request())
			return err
		}
	}
}

func TestEcho(t *testing.T) {
	t.Parallel()
	type chain = []echo.MiddlewareFunc
	restoring := func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			defer c.SetResponse(c.Response())
			return next(c)
		}
	}
	response := func(c echo.Context) http.ResponseWriter { return c.Response() }
	raw := func(c echo.Context) http.ResponseWriter { return c.Response().Writer }
	for name, c := range map[string]struct {
		sees  visibility
		mount func(once middleware) chain
	}{
		"as documented":         {everything, func(once middleware) chain { return chain{onEcho(once)} }},
		"documented, in gzip":   {everything, func(once middleware) chain { return chain{layer.Gzip(), onEcho(once)} }},
		"WrapMiddleware":        {noErrors, func(once middleware) chain { return chain{echo.WrapMiddleware(once)} }},
		"around gzip":           {noErrors, func(once middleware) chain { return chain{echo.WrapMiddleware(once), layer.Gzip()} }},
		"in gzip":               {noErrors, func(once middleware) chain { return chain{layer.Gzip(), echo.WrapMiddleware(once)} }},
		"in net/http layers":    {noErrors, func(once middleware) chain { return chain{echo.WrapMiddleware(logged(once))} }},
		"in a restoring layer":  {noErrors, func(once middleware) chain { return chain{restoring, echo.WrapMiddleware(once)} }},
		"in a context's bounds": {noErrors, func(once middleware) chain { return chain{layer.ContextTimeout(time.Hour), echo.WrapMiddleware(once)} }},
		"swapping the raw writer": {statusOnly, func(once middleware) chain {
			return chain{echoAdapter(once, raw, func(c echo.Context, w http.ResponseWriter) { c.Response().Writer = w })}
		}},
		"only calling next": {statusOnly, func(once middleware) chain {
			return chain{echoAdapter(once, response, func(echo.Context, http.ResponseWriter) {})}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			runAll(t, c.sees, func(s *shop) http.Handler { return echoShop(s, c.mount(s.once)...) })
		})
	}
	t.Run("around the engine", func(t *testing.T) {
		runAll(t, everything, func(s *shop) http.Handler { return s.once(echoShop(s)) })
	})
	t.Run("WrapHandler", func(t *testing.T) {
		runAll(t, everything, func(s *shop) http.Handler {
			e := echo.New()
			e.POST("/*", echo.WrapHandler(s.once(echoShop(s))))
			return e
		})
	})
}

func TestEchoPanicAfterWritingIsNoSuccess(t *testing.T) {
	t.Parallel()
	newShop(t, func(s *shop) http.Handler { return echoShop(s, echo.WrapMiddleware(s.once)) }).run(scenario{path: "/torn", status: 500}, noErrors)
}

func TestARetryWaitsUntilEchoHasRenderedTheError(t *testing.T) {
	t.Parallel()
	unrendered := make(chan struct{}, 2)
	slow := func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			err := next(c)
			unrendered <- struct{}{}
			time.Sleep(1200 * time.Millisecond) // longer than the middleware waits for a status after a request has ended
			return err
		}
	}
	s := newShop(t, func(s *shop) http.Handler { return echoShop(s, slow, echo.WrapMiddleware(s.once)) })
	post := func() {
		if got := s.post("/declined"); got.status != 402 {
			t.Errorf("got %v", got)
		}
	}
	var first sync.WaitGroup
	first.Go(post)
	<-unrendered
	post()
	first.Wait()
}
