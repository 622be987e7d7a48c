package redisrig

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"time"
)

// refusal is an error that the server sent.
type refusal string

func (r refusal) Error() string { return string(r) }

// Do sends one command on a connection of its own. It returns the reply as text,
// with arrays flattened and nils left out.
func (s *Server) Do(command ...string) ([]string, error) { return s.do(5*time.Second, command) }

func (s *Server) do(timeout time.Duration, command []string) (reply []string, _ error) {
	conn, err := net.DialTimeout("tcp", s.plain, timeout)
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(timeout))
	commands := [][]string{command}
	if s.password != "" {
		commands = [][]string{{"AUTH", s.password}, command}
	}
	replies := bufio.NewReader(conn)
	for _, words := range commands {
		request := fmt.Appendf(nil, "*%d\r\n", len(words))
		for _, word := range words {
			request = fmt.Appendf(request, "$%d\r\n%s\r\n", len(word), word)
		}
		if _, err := conn.Write(request); err != nil {
			return nil, err
		}
		if reply, err = appendReply(nil, replies); err != nil {
			return nil, err
		}
	}
	return reply, nil
}

func appendReply(reply []string, r *bufio.Reader) ([]string, error) {
	line, err := r.ReadString('\n')
	if err != nil {
		return nil, err
	}
	text := strings.TrimSuffix(line[1:], "\r\n")
	size, _ := strconv.Atoi(text)
	switch line[0] {
	case '-':
		return nil, refusal(text)
	case '*':
		for ; size > 0 && err == nil; size-- {
			reply, err = appendReply(reply, r)
		}
		return reply, err
	case '$':
		if size < 0 {
			return reply, nil
		}
		bulk := make([]byte, size+len("\r\n"))
		_, err = io.ReadFull(r, bulk)
		text = string(bulk[:size])
	}
	return append(reply, text), err
}
