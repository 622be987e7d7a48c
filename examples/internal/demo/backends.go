package demo

// A real program imports only the backend that it uses.
import (
	_ "github.com/dibs/dibs/backend/mysqllock"
	_ "github.com/dibs/dibs/backend/pglock"
	_ "github.com/dibs/dibs/backend/redislock"
	_ "github.com/dibs/dibs/backend/redlock"
	_ "github.com/dibs/dibs/backend/sqlitelock"
	_ "github.com/dibs/dibs/backend/zklock"
)
