package bench

import (
	"fmt"
	"image/color"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"
)

// These read on both a white and a near-black page, so the picture needs no background.
var (
	ink    = color.RGBA{0x76, 0x7d, 0x86, 0xff}
	blue   = color.RGBA{0x2f, 0x81, 0xf7, 0xff}
	orange = color.RGBA{0xd2, 0x69, 0x1e, 0xff}
)

// typicalCalls returns, as points at height y, the median time in seconds of
// each call that most clients make to a dead service before their deadline.
func typicalCalls(t *testing.T, c contender, deadline time.Duration, y int) (points plotter.XYs) {
	runs := make([][]time.Duration, 2001)
	synctest.Test(t, func(t *testing.T) {
		for i := range runs {
			runs[i], _ = outage{lasts: never, deadline: deadline}.ride(t, c, usual)
		}
	})
	for n := 0; ; n++ {
		times := slices.Repeat([]time.Duration{never}, len(runs))
		for i, calls := range runs {
			if n < len(calls) {
				times[i] = calls[n]
			}
		}
		median := quantile(times, 0.5)
		if median == never {
			return points
		}
		points = append(points, plotter.XY{X: median.Seconds(), Y: float64(y)})
	}
}

func TestPicture(t *testing.T) {
	const deadline = 20 * time.Second
	plot.DefaultFont = font.Font{Typeface: "Liberation", Variant: "Sans"}
	p := plot.New()
	p.BackgroundColor = nil
	p.Title.Text = fmt.Sprintf("Each dot is a call to a service that is down, under a deadline of %.0f s", deadline.Seconds())
	p.Title.Padding = 8
	p.Title.TextStyle.Color = ink
	p.X.Label.Text = "seconds"

	var labels []string
	for y, row := range []struct {
		label string
		c     contender
		color color.Color
	}{
		{"doubling (avast)", contenders[2], orange},
		{"times 1.5 (cenkalti)", contenders[1], orange},
		{"fitted (Retrier)", contenders[0], blue},
	} {
		dots, err := plotter.NewScatter(typicalCalls(t, row.c, deadline, y))
		if err != nil {
			t.Fatal(err)
		}
		dots.GlyphStyle = draw.GlyphStyle{Color: row.color, Radius: 3.5, Shape: draw.CircleGlyph{}}
		p.Add(dots)
		labels = append(labels, row.label)
	}
	p.NominalY(labels...)
	p.X.Max, p.Y.Min, p.Y.Max = deadline.Seconds(), -0.5, 2.4
	for _, axis := range []*plot.Axis{&p.X, &p.Y} {
		axis.Color, axis.Tick.Color, axis.Tick.Label.Color, axis.Label.TextStyle.Color = ink, ink, ink, ink
		axis.Tick.Label.Font.Size = 12
	}
	p.Y.Padding = 12

	// A reader may not have the font, so leave a margin and name some others.
	canvas := vgsvg.New(8*vg.Inch, 2.2*vg.Inch)
	p.Draw(draw.Crop(draw.New(canvas), 12, -12, 6, -6))
	var svg strings.Builder
	if _, err := canvas.WriteTo(&svg); err != nil {
		t.Fatal(err)
	}
	text := strings.ReplaceAll(svg.String(), "Liberation Sans", "Liberation Sans,Arial,sans-serif")
	if err := os.WriteFile("../attempts.svg", []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	fmt.Println("\nDrew attempts.svg.")
}
