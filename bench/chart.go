package main

import (
	"bytes"
	"fmt"
	"html"
)

// chart draws a panel of bars for each contest, each to its own scale.
func chart(contestResults []contestResult) []byte {
	const (
		columns, panelWidth    = 2, 440
		labelWidth, barWidth   = 140, 220
		rowHeight, titleHeight = 18, 34
	)
	var body bytes.Buffer
	top, bottom := 20, 20
	for i, s := range contestResults {
		if i%columns == 0 {
			top = bottom
		}
		left := 10 + i%columns*panelWidth
		fmt.Fprintf(&body, "<text x='%d' y='%d' font-weight='bold'>%s</text>\n", left, top+titleHeight-8, html.EscapeString(s.title))
		best := 1.0
		for _, r := range s.results {
			best = max(best, r.rate)
		}
		for row, r := range s.results {
			y, width, colour := top+titleHeight+row*rowHeight, int(r.rate/best*barWidth), "#aab2bd"
			if row == 0 {
				colour = "#1f6feb"
			}
			fmt.Fprintf(&body, "<text x='%d' y='%d' text-anchor='end'>%s</text>", left+labelWidth-6, y+11, html.EscapeString(r.name))
			fmt.Fprintf(&body, "<rect x='%d' y='%d' width='%d' height='14' fill='%s'/>", left+labelWidth, y, width, colour)
			fmt.Fprintf(&body, "<text x='%d' y='%d'>%.0f</text>\n", left+labelWidth+width+5, y+11, r.rate)
			bottom = max(bottom, y+rowHeight)
		}
	}
	return fmt.Appendf(nil, `<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d' font-family='sans-serif' font-size='12'>
<rect width='100%%' height='100%%' fill='white'/>
<text x='10' y='18'>Lock and unlock pairs a second, with the store 1 ms away. Longer is better; each panel has its own scale.</text>
%s</svg>
`, columns*panelWidth, bottom+10, &body)
}
