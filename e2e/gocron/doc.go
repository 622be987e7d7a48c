// Package gocron tests dibsgocron with hooks that the main module's gocron lacks.
package gocron
