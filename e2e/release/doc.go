// Package release tests what users are promised: the public API, light
// dependencies, and a README that works.
package release
