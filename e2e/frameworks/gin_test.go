package frameworks

import (
	"compress/gzip"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/gin-gonic/gin"
	adapter "github.com/gwatts/gin-adapter"
)

func init() { gin.SetMode(gin.ReleaseMode) }

var errDeclined = errors.New("declined")

// renderErrors is Gin's usual way with errors.
func renderErrors(c *gin.Context) {
	c.Next()
	switch last := c.Errors.Last(); {
	case last == nil || c.Writer.Written():
	case errors.Is(last, errDeclined):
		c.JSON(402, "declined")
	default:
		c.Status(500)
	}
}

type gzipWriter struct {
	gin.ResponseWriter
	packer *gzip.Writer
}

func (w *gzipWriter) Write(p []byte) (int, error) {
	if w.packer == nil {
		w.Header().Set("Content-Encoding", "gzip")
		w.packer = gzip.NewWriter(w.ResponseWriter)
	}
	return w.packer.Write(p)
}

func (w *gzipWriter) WriteString(s string) (int, error) { return w.Write([]byte(s)) }

func compress(c *gin.Context) {
	w := &gzipWriter{ResponseWriter: c.Writer}
	c.Writer = w
	c.Next()
	c.Writer = w.ResponseWriter
	if w.packer != nil {
		_ = w.packer.Close()
	}
}

var ginScenes = []scenario{
	{path: "/aborted", status: 401},
	{path: "/noted", status: 202},
	{path: "/restated", status: 404, body: "gone"},
	{path: "/string", status: 201, body: "text"},
	{path: "/flushed", status: 201, body: "onetwo"},
}

func ginShop(s *shop, chain ...gin.HandlerFunc) *gin.Engine {
	g := gin.New()
	g.Use(gin.RecoveryWithWriter(io.Discard), renderErrors)
	g.Use(chain...)
	for path, handle := range map[string]gin.HandlerFunc{
		"/created":  func(c *gin.Context) { body, _ := c.GetRawData(); c.JSON(201, json.RawMessage(body)) },
		"/large":    func(c *gin.Context) { c.String(200, strings.Repeat("x", 100_000)) },
		"/empty":    func(c *gin.Context) { c.JSON(204, nil) },
		"/silent":   func(*gin.Context) {},
		"/moved":    func(c *gin.Context) { c.Redirect(303, "/there") },
		"/refused":  func(c *gin.Context) { c.AbortWithStatusJSON(403, "no") },
		"/declined": func(c *gin.Context) { _ = c.Error(errDeclined) },
		"/broken":   func(c *gin.Context) { c.Status(201); _ = c.Error(io.ErrUnexpectedEOF) },
		"/panic":    func(*gin.Context) { panic("boom") },
		"/aborted":  func(c *gin.Context) { c.AbortWithStatus(401) },
		"/noted":    func(c *gin.Context) { c.Status(202); c.Header("Location", "/there") },
		"/restated": func(c *gin.Context) { c.Status(200); c.String(404, "gone") },
		"/string": func(c *gin.Context) {
			c.Status(201)
			c.Header("Content-Type", "text/plain")
			_, _ = c.Writer.WriteString("text")
		},
		"/flushed": func(c *gin.Context) { c.String(201, "one"); c.Writer.Flush(); c.String(201, "two") },
	} {
		g.POST(path, func(*gin.Context) { s.runs.Add(1) }, handle)
	}
	return g
}

// onlyNext is the adapter that most people write: the handler keeps Gin's writer and request.
func onlyNext(once middleware) gin.HandlerFunc {
	return func(c *gin.Context) {
		once(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { c.Next() })).ServeHTTP(c.Writer, c.Request)
		c.Abort()
	}
}

func TestGin(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		sees  visibility
		build func(*shop) http.Handler
	}{
		"as documented":              {everything, func(s *shop) http.Handler { return ginShop(s, onGin(s.once), renderErrors) }},
		"documented, in gzip":        {everything, func(s *shop) http.Handler { return ginShop(s, compress, onGin(s.once), renderErrors) }},
		"around the engine":          {everything, func(s *shop) http.Handler { return s.once(ginShop(s)) }},
		"with errors outside":        {noErrors, func(s *shop) http.Handler { return ginShop(s, onGin(s.once)) }},
		"gin-adapter":                {noErrors, func(s *shop) http.Handler { return ginShop(s, adapter.Wrap(s.once)) }},
		"only calling Next":          {noErrors, func(s *shop) http.Handler { return ginShop(s, onlyNext(s.once)) }},
		"only calling Next, in gzip": {statusOnly, func(s *shop) http.Handler { return ginShop(s, compress, onlyNext(s.once)) }},
		"in net/http layers":         {statusOnly, func(s *shop) http.Handler { return ginShop(s, adapter.Wrap(logged(s.once))) }},
		"WrapH": {everything, func(s *shop) http.Handler {
			g := gin.New()
			g.POST("/*all", gin.WrapH(s.once(ginShop(s))))
			return g
		}},
	} {
		t.Run(name, func(t *testing.T) { runAll(t, c.sees, c.build, ginScenes...) })
	}
}
