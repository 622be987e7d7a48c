package main

// The first release lacks it.
import _ "github.com/dibs/dibs/backend/etcdlock"
