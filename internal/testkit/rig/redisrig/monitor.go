package redisrig

import (
	"bufio"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dibs/dibs/internal/testkit/rig"
)

var quotedWord = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)

// WantKeysDeclared fails if a script that runs during work touches a key that it
// was not given, which Redis allows and Dragonfly refuses.
func (s *Server) WantKeysDeclared(work func()) {
	s.t.Helper()
	conn, err := net.Dial("tcp", s.plain)
	if err != nil {
		s.t.Fatalf("%v", err)
	}
	defer func() { _ = conn.Close() }()
	lines := bufio.NewScanner(conn)
	lines.Buffer(nil, 1<<20)
	_, _ = fmt.Fprint(conn, "MONITOR\r\n")
	lines.Scan()
	work()
	s.Must("ECHO", "the end")
	_ = conn.SetDeadline(time.Now().Add(rig.Timeout))

	var declared []string
	checked := 0
	for lines.Scan() && !strings.HasSuffix(lines.Text(), `"the end"`) {
		words := quotedWord.FindAllString(lines.Text(), -1)
		for i := range words {
			words[i], _ = strconv.Unquote(words[i])
		}
		source, _, _ := strings.Cut(lines.Text(), "]")
		if strings.HasPrefix(words[0], "eval") {
			count, _ := strconv.Atoi(words[2])
			declared = words[3 : 3+count]
		} else if strings.HasSuffix(source, " lua") {
			keys, _ := s.Do(append([]string{"COMMAND", "GETKEYS"}, words...)...) // it fails if there are none
			for _, key := range keys {
				checked++
				if !slices.Contains(declared, key) {
					s.t.Fatalf("a script with the keys %q ran %q", declared, words)
				}
			}
		}
	}
	if checked == 0 || lines.Err() != nil {
		s.t.Fatalf("%d keys were checked: %v", checked, lines.Err())
	}
}
