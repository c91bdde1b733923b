// Command bench measures mountgate on loop devices, in namespaces of its own.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mountgate/mountgate/tests/testbed"
)

var (
	only    = flag.String("run", "", "run only the measurements that match")
	rounds  = flag.Int("rounds", 200, "rounds of each race")
	cycles  = flag.Int("cycles", 10000, "cycles of the memory measurement")
	idleFor = flag.Duration("idle", time.Minute, "how long to watch the idle host gate")
	sockets []string
)

func main() {
	if len(os.Args) == 3 && os.Args[1] == "baseline" {
		log.Fatal(serveBaseline(os.Args[2]))
	}
	flag.Func("socket", "race the node plugin at this socket too, which must see this machine's /var/tmp and /dev; may be repeated", func(path string) error {
		sockets = append(sockets, path)
		return nil
	})
	flag.Parse()
	testbed.Main(func() int {
		for _, m := range []struct {
			name string
			run  func(testbed.T)
		}{{"race", race}, {"crowd", crowd}, {"late", late}, {"wal", wal}, {"fio", fio}, {"host", host}, {"check", check}, {"mark", mark}, {"recovery", recovery}, {"setup", setup}, {"memory", memory}} {
			if regexp.MustCompile(*only).MatchString(m.name) {
				fmt.Printf("\n== %s\n", m.name)
				testbed.Script(m.run)
			}
		}
		return 0
	})
}

type samples []time.Duration

func (s *samples) time(t testbed.T, call func() error) {
	start := time.Now()
	testbed.Must(t, call())
	*s = append(*s, time.Since(start))
}

func ms(d time.Duration) float64 { return d.Seconds() * 1000 }

func (s samples) median() float64 { return ms(slices.Sorted(slices.Values(s))[len(s)/2]) }

func (s samples) String() string {
	return fmt.Sprintf("%.2f ms (%.2f to %.2f)", s.median(), ms(slices.Min(s)), ms(slices.Max(s)))
}

// cost is a program's times, and its peak memory.
type cost struct {
	samples
	residentKiB int
}

// run goes through time(1), because a child of this large process would inherit its peak.
func (c *cost) run(t testbed.T, argv ...string) {
	c.time(t, func() error {
		words := strings.Fields(testbed.Run(t, "/usr/bin/time", append([]string{"-f", " %M"}, argv...)...))
		peak, err := strconv.Atoi(words[len(words)-1])
		c.residentKiB = max(c.residentKiB, peak)
		return err
	})
}

func (c cost) String() string {
	return fmt.Sprintf("%s, %d MiB resident", c.samples, c.residentKiB>>10)
}
