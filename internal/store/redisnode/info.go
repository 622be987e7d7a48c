package redisnode

import (
	"strconv"
	"strings"
	"time"
)

// info is the fields of INFO. It is empty where that is denied, and a hosted server may
// leave out any of them.
type info map[string]string

func parseInfo(text string) info {
	fields := info{}
	for line := range strings.Lines(text) {
		if name, value, ok := strings.Cut(strings.TrimSpace(line), ":"); ok {
			fields[name] = value
		}
	}
	return fields
}

func (i info) number(name string) int64 {
	n, _ := strconv.ParseInt(i[name], 10, 64)
	return n
}

// history names the server's stream of writes. It changes at each start and promotion,
// and also when the first replica comes or long after the last has gone.
func (i info) history() string { return i["master_replid"] }

// formerHistory is the one that the server followed before it was promoted, or that it
// found in its snapshot. It is empty if there is none.
func (i info) formerHistory() string {
	if former := i["master_replid2"]; strings.Trim(former, "0") != "" {
		return former
	}
	return ""
}

// promoted is true only of a server that has been a replica since it started. Before
// Redis 7, which counts these bytes, no other has a former history.
func (i info) promoted() bool {
	return i.formerHistory() != "" && i["total_net_repl_input_bytes"] != "0"
}

// alone is true of a server that has lately neither had a replica nor been one.
func (i info) alone() bool { return i["repl_backlog_active"] == "0" && i.formerHistory() == "" }

// startedBy returns the latest time at which the server can have started, or the zero one.
func (i info) startedBy(now time.Time) time.Time {
	if i["uptime_in_seconds"] == "" {
		return time.Time{}
	}
	return time.Unix(now.Unix()-i.number("uptime_in_seconds")+1, 0)
}

func (i info) canEvict() bool {
	return i["maxmemory_policy"] != "" && i["maxmemory_policy"] != "noeviction" && i["maxmemory"] != "0"
}

// replicas returns the settings of each replica that is past its first copy: ip, port and offset.
func (i info) replicas() (online []info) {
	for n := range int(i.number("connected_slaves")) {
		replica := parseInfo(strings.NewReplacer(",", "\n", "=", ":").Replace(i["slave"+strconv.Itoa(n)]))
		if replica["state"] == "online" {
			online = append(online, replica)
		}
	}
	return online
}
