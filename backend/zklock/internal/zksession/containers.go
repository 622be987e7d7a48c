package zksession

import (
	"encoding/binary"
	"io"
	"slices"
	"sync"
)

const (
	opCreate   = 1
	opDelete   = 2
	opSetData  = 5
	opCheck    = 13
	opMulti    = 14
	opCreate2  = 15
	replyHead  = 20 // length, xid, zxid, error
	resultHead = 9  // opcode, end of the list, error
	statSize   = 68
)

// containerLink lets a transaction make a container. The library cannot decode
// that result, a path and a Stat, and loses all later ones with it. So it is
// shown the result of a setData, which is the Stat alone.
type containerLink struct {
	*link
	transactions sync.Map // the xids that await a reply
	unread       []byte
	buffer       [1 << 10]byte // fits most replies
}

func (c *containerLink) Write(packet []byte) (int, error) {
	if c.handshakeRead && len(packet) > requestHead && binary.BigEndian.Uint32(packet[8:]) == opMulti {
		c.transactions.Store(binary.BigEndian.Uint32(packet[4:]), nil)
	}
	return c.link.Write(packet)
}

func (c *containerLink) Read(p []byte) (int, error) {
	if len(c.unread) == 0 {
		packet := c.buffer[:4]
		if _, err := io.ReadFull(c.link, packet); err != nil {
			return 0, err
		}
		length := int(binary.BigEndian.Uint32(packet))
		packet = slices.Grow(packet, length)[:4+length]
		if _, err := io.ReadFull(c.link, packet[4:]); err != nil {
			return 0, err
		}
		c.unread = packet
		if len(packet) >= replyHead {
			if _, transaction := c.transactions.LoadAndDelete(binary.BigEndian.Uint32(packet[4:])); transaction {
				c.unread = withoutContainerPaths(packet)
			}
		}
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

// withoutContainerPaths rewrites a transaction's reply in place, since it only shrinks.
// From the first result that is no success, it leaves the rest as it is.
func withoutContainerPaths(reply []byte) []byte {
	out, rest := reply[:replyHead], reply[replyHead:]
	for len(rest) >= resultHead+4 {
		op, path, size := binary.BigEndian.Uint32(rest), 4+int(binary.BigEndian.Uint32(rest[resultHead:])), -1
		switch op {
		case opDelete, opCheck:
			size = 0
		case opCreate:
			size = path
		case opSetData:
			size = statSize
		case opCreate2:
			size = path + statSize
		}
		if size < 0 || resultHead+size > len(rest) {
			break
		}
		head, body := rest[4:resultHead], rest[resultHead:resultHead+size]
		if op == opCreate2 {
			op, body = opSetData, body[path:]
		}
		out = append(append(binary.BigEndian.AppendUint32(out, op), head...), body...)
		rest = rest[resultHead+size:]
	}
	out = append(out, rest...)
	binary.BigEndian.PutUint32(out, uint32(len(out)-4))
	return out
}
