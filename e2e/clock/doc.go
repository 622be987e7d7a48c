// Package clock tests dibs against servers whose clocks are far from the client's.
package clock
