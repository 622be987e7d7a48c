// Package guards tests the guards on real databases and with real processes. The
// tests are here so that users of sqlguard get no SQL driver in their go.sum.
package guards
