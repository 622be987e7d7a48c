package idempotency

import (
	"bufio"
	"iter"
	"net"
	"net/http"
	"reflect"
	"runtime"
	"strings"
)

// Echo and Gin bend net/http's rules: a handler may bypass the writer that it was given, or leave its error
// for an outer layer to render. This file recognises them by their methods and exported fields, so that this
// package imports neither. e2e/frameworks tests it against the real ones.

const (
	echoPath = "github.com/labstack/echo"
	ginPath  = "github.com/gin-gonic/gin"
)

// calledBy reports whether a function of the package at path is on the stack. That finds a framework even
// where an adapter hides its writer.
func calledBy(path string) bool {
	callers := make([]uintptr, 512)
	frames := runtime.CallersFrames(callers[:runtime.Callers(0, callers)])
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		if strings.HasPrefix(frame.Function, path) {
			return true
		}
	}
	return false
}

func underFramework() bool { return calledBy(echoPath) || calledBy(ginPath) }

// ginWriter is Gin's writer. Its WriteHeader only notes the status, and the latest one is sent with the body.
type ginWriter interface {
	http.ResponseWriter
	WriteHeaderNow()
	Written() bool
	Status() int
	Size() int
}

type echoResponse interface {
	http.ResponseWriter
	Before(func())
	After(func())
}

// field returns an exported field of the struct behind w, or the zero Value.
func field(w http.ResponseWriter, name string) reflect.Value {
	if v := reflect.Indirect(reflect.ValueOf(w)); v.Kind() == reflect.Struct {
		if f, ok := v.Type().FieldByName(name); ok {
			if v, err := v.FieldByIndexErr(f.Index); err == nil && v.CanInterface() {
				return v
			}
		}
	}
	return reflect.Value{}
}

func fieldAs[T any](w http.ResponseWriter, name string) (value T) {
	if v := field(w, name); v.IsValid() {
		value, _ = reflect.TypeAssert[T](v)
	}
	return value
}

// layers yields each writer of type W among w and the writers that it wraps.
func layers[W any](w http.ResponseWriter) iter.Seq[W] {
	return func(yield func(W) bool) {
		const deepest = 64 // a writer may unwrap to itself
		for w, depth := w, 0; w != nil && depth < deepest; depth++ {
			if layer, ok := w.(W); ok && !yield(layer) {
				return
			}
			if wrapper, ok := w.(interface{ Unwrap() http.ResponseWriter }); ok {
				w = wrapper.Unwrap()
			} else {
				w = fieldAs[http.ResponseWriter](w, "ResponseWriter")
			}
		}
	}
}

func nearest[W any](w http.ResponseWriter) (none W) {
	for layer := range layers[W](w) {
		return layer
	}
	return none
}

// sentBy returns the status that the framework's writer has sent, or 0, and the
// length of the body so far.
func sentBy(w http.ResponseWriter) (status, size int) {
	if gin := nearest[ginWriter](w); gin != nil && gin.Written() {
		return gin.Status(), gin.Size()
	}
	if echo := nearest[echoResponse](w); echo != nil && fieldAs[bool](echo, "Committed") {
		return fieldAs[int](echo, "Status"), int(fieldAs[int64](echo, "Size"))
	}
	return 0, 0
}

// watchStatus makes the framework call report before it sends a status. conclusive says that, without such a
// call, the response is an empty 200. That is so for Echo; Gin reports an empty 200 too.
func watchStatus(w http.ResponseWriter, report func(status int)) (conclusive bool) {
	for echo := range layers[echoResponse](w) {
		echo.Before(func() { report(fieldAs[int](echo, "Status")) })
		conclusive = true
	}
	for gin := range layers[ginWriter](w) {
		insertTap(gin, &tap{status: report, body: func([]byte) {}})
	}
	return conclusive
}

// tap reports what Gin sends, for which Gin has no hook.
type tap struct {
	http.ResponseWriter
	status func(int)
	body   func([]byte)
}

// insertTap puts t between w and the writer that w wraps, if w is Gin's own writer. Gin drops the tap before
// its next request.
func insertTap(w http.ResponseWriter, t *tap) {
	_, isGin := w.(ginWriter)
	if inner := field(w, "ResponseWriter"); isGin && inner.CanSet() && inner.Type() == reflect.TypeFor[http.ResponseWriter]() {
		t.ResponseWriter, _ = reflect.TypeAssert[http.ResponseWriter](inner)
		inner.Set(reflect.ValueOf(t))
	}
}

func (t *tap) WriteHeader(status int) {
	t.status(status)
	t.ResponseWriter.WriteHeader(status)
}

func (t *tap) Write(p []byte) (int, error) {
	t.body(p)
	return t.ResponseWriter.Write(p)
}

// Gin expects the writer that it wraps to have the following methods.

func (t *tap) Unwrap() http.ResponseWriter { return t.ResponseWriter }

func (t *tap) Flush() { _ = http.NewResponseController(t.ResponseWriter).Flush() }

func (t *tap) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return http.NewResponseController(t.ResponseWriter).Hijack()
}

func (t *tap) CloseNotify() <-chan bool {
	if w := nearest[interface{ CloseNotify() <-chan bool }](t.ResponseWriter); w != nil {
		return w.CloseNotify()
	}
	return nil
}
