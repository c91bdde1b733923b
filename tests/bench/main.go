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
	repeats = flag.Int("repeats", 7, "rounds of restart, check and gated")
	logMiB  = flag.Int64("log", 360, "MiB of database that restart writes through the cluster, and so to the log")
	idleFor = flag.Duration("idle", 2*time.Minute, "how long to watch the idle daemon and driver")
	verbose = flag.Bool("v", false, "have flushes list each call")
	sizes   = []int64{2 << 30, 8 << 30}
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
	flag.Func("sizes", "MiB of the databases of restart and check, with commas (default 2048,8192)", parseSizes)
	flag.Parse()
	testbed.Main(func() int {
		for _, m := range []struct {
			name string
			run  func(testbed.T)
		}{
			{"race", race}, {"flushes", flushes}, {"crowd", crowd}, {"late", late}, {"wal", wal}, {"fio", fio}, {"host", host}, {"restart", restart},
			{"check", check}, {"gated", gated}, {"idle", idle}, {"recovery", recovery}, {"setup", setup}, {"memory", memory},
			{"history", history}, {"lost", lost}, {"latency", latency}, {"quiet", quiet},
		} {
			if regexp.MustCompile(*only).MatchString(m.name) {
				fmt.Printf("\n== %s\n", m.name)
				testbed.Script(m.run)
			}
		}
		return 0
	})
}

func parseSizes(list string) error {
	sizes = nil
	for word := range strings.SplitSeq(list, ",") {
		mib, err := strconv.ParseInt(word, 10, 64)
		if err != nil {
			return err
		}
		sizes = append(sizes, mib<<20)
	}
	slices.Sort(sizes) // one database grows from each to the next
	return nil
}

type samples []time.Duration

func (s *samples) time(t testbed.T, call func() error) {
	start := time.Now()
	testbed.Must(t, call())
	*s = append(*s, time.Since(start))
}

func ms(d time.Duration) float64 { return d.Seconds() * 1000 }

func (s samples) percentile(p int) time.Duration {
	return slices.Sorted(slices.Values(s))[len(s)*p/100]
}

func (s samples) median() float64 { return ms(s.percentile(50)) }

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
