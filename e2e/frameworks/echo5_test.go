package frameworks

import (
	"io"
	"log/slog"
	"net/http"
	"strings"
	"testing"

	"github.com/labstack/echo/v5"
	layer "github.com/labstack/echo/v5/middleware"
)

func echo5Shop(s *shop, chain ...echo.MiddlewareFunc) *echo.Echo {
	e := echo.New()
	e.Logger = slog.New(slog.DiscardHandler)
	e.Use(layer.Recover())
	for path, handle := range map[string]echo.HandlerFunc{
		"/created":  func(c *echo.Context) error { return c.Stream(201, echo.MIMEApplicationJSON, c.Request().Body) },
		"/large":    func(c *echo.Context) error { return c.String(200, strings.Repeat("x", 100_000)) },
		"/empty":    func(c *echo.Context) error { return c.NoContent(204) },
		"/silent":   func(*echo.Context) error { return nil },
		"/moved":    func(c *echo.Context) error { return c.Redirect(303, "/there") },
		"/refused":  func(c *echo.Context) error { return c.JSON(403, "no") },
		"/declined": func(*echo.Context) error { return echo.NewHTTPError(402, "declined") },
		"/broken":   func(*echo.Context) error { return io.ErrUnexpectedEOF },
		"/panic":    func(*echo.Context) error { panic("boom") },
	} {
		e.POST(path, func(c *echo.Context) error { s.runs.Add(1); return handle(c) }, chain...)
	}
	return e
}

func TestEcho5(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		sees  visibility
		build func(*shop) http.Handler
	}{
		"as documented":       {everything, func(s *shop) http.Handler { return echo5Shop(s, onEcho5(s.once)) }},
		"documented, in gzip": {everything, func(s *shop) http.Handler { return echo5Shop(s, layer.Gzip(), onEcho5(s.once)) }},
		"around the engine":   {everything, func(s *shop) http.Handler { return s.once(echo5Shop(s)) }},
		"WrapMiddleware":      {noErrors, func(s *shop) http.Handler { return echo5Shop(s, echo.WrapMiddleware(s.once)) }},
		"in gzip":             {noErrors, func(s *shop) http.Handler { return echo5Shop(s, layer.Gzip(), echo.WrapMiddleware(s.once)) }},
		"around gzip":         {noErrors, func(s *shop) http.Handler { return echo5Shop(s, echo.WrapMiddleware(s.once), layer.Gzip()) }},
	} {
		t.Run(name, func(t *testing.T) { runAll(t, c.sees, c.build) })
	}
}
