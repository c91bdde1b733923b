package etcd

import (
	"cmp"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/google/shlex"

	"github.com/mountgate/mountgate/internal/yamlsize"
)

// launch is how an etcd is started.
type launch struct {
	source string
	args   []string
	env    environment
	dir    string // the working directory, or "" if it is not known
	onHost func(path string) Path
	read   Reader
	// opaque, if set, names something that may give etcd settings which we cannot see.
	opaque string
	// program is etcd as its command names it.
	program string
}

const inScript = "its script"

// environment holds variables as KEY=VALUE. The last one counts.
type environment []string

func (env environment) lookup(key string) (value string, found bool) {
	for _, pair := range env {
		if rest, ok := strings.CutPrefix(pair, key+"="); ok {
			value, found = rest, true
		}
	}
	return value, found
}

func (env environment) get(key string) string {
	value, _ := env.lookup(key)
	return value
}

// flagValue finds the last of a flag, in any of the spellings that Go's flag package takes.
func flagValue(args []string, name string) (value string) {
	for i, arg := range args {
		key, inline, hasValue := strings.Cut(arg, "=")
		switch {
		case key != "-"+name && key != "--"+name:
		case hasValue:
			value = inline
		case i+1 < len(args):
			value = args[i+1]
		}
	}
	return value
}

// options are etcd's settings as text, under the keys of its config file.
type options struct {
	Name                string           `json:"name"`
	DataDir             string           `json:"data-dir"`
	WALDir              string           `json:"wal-dir"`
	PeerURLs            string           `json:"initial-advertise-peer-urls"`
	ClientURLs          string           `json:"advertise-client-urls"`
	MetricsURLs         string           `json:"listen-metrics-urls"`
	InitialCluster      string           `json:"initial-cluster"`
	InitialClusterState string           `json:"initial-cluster-state"`
	ListenPeerURLs      string           `json:"listen-peer-urls"`
	ListenClientURLs    string           `json:"listen-client-urls"`
	ListenHTTPURLs      string           `json:"listen-client-http-urls"`
	Discovery           string           `json:"discovery"`
	DiscoverySRV        string           `json:"discovery-srv"`
	DiscoveryV3         discoveryOptions `json:"discovery-config"`
	ForceNewCluster     bool             `json:"force-new-cluster"`
	Quota               int64            `json:"quota-backend-bytes"`
	Client              tlsOptions       `json:"client-transport-security"`
	Peer                tlsOptions       `json:"peer-transport-security"`
}

type discoveryOptions struct {
	Token  string `json:"token"`
	Client struct {
		Endpoints []string `json:"endpoints"`
	} `json:"client"`
}

// bootstrapFlag names the setting that has etcd ignore, or refuse, a list of members to join.
func (o options) bootstrapFlag(inFile bool) string {
	v3 := o.DiscoveryV3.Token != "" || len(o.DiscoveryV3.Client.Endpoints) > 0
	switch {
	case o.ForceNewCluster:
		return "force-new-cluster"
	case o.Discovery != "":
		return "discovery"
	case o.DiscoverySRV != "":
		return "discovery-srv"
	case v3 && inFile:
		return "discovery-config"
	case v3:
		return "discovery-token and discovery-endpoints"
	}
	return ""
}

type tlsOptions struct {
	CA   string `json:"trusted-ca-file"`
	Cert string `json:"cert-file"`
	Key  string `json:"key-file"`

	ClientCert string `json:"client-cert-file"`
	ClientKey  string `json:"client-key-file"`
	Auto       bool   `json:"auto-tls"`

	AllowedCNs       []string `json:"allowed-cn"`
	AllowedHostnames []string `json:"allowed-hostname"`
}

// option returns a flag, or else its variable.
func (l launch) option(name string) string {
	return cmp.Or(flagValue(l.args, name), l.env.get(variableOf(name)))
}

func commaList(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ',' })
}

func variableOf(option string) string {
	return "ETCD_" + strings.ToUpper(strings.ReplaceAll(option, "-", "_"))
}

// isOn reads an option that needs no value.
func (l launch) isOn(name string) bool {
	on, _ := strconv.ParseBool(l.option(name))
	return on || slices.Contains(l.args, "--"+name) || slices.Contains(l.args, "-"+name)
}

// options follows etcd: with a config file, it ignores its flags and its environment.
func (l launch) options() (o options, _ error) {
	if name := l.option("config-file"); name != "" {
		path := l.path(name)
		if path.Host == "" {
			return o, fmt.Errorf("its config file %s is not on this host", name)
		}
		text, err := l.read(path.Host)
		if err == nil {
			err = yamlsize.Unmarshal(text, &o)
		}
		if err != nil {
			return o, fmt.Errorf("its config file %s cannot be read: %w", path, err)
		}
		return o, nil
	}
	tls := func(prefix string) tlsOptions {
		return tlsOptions{
			CA: l.option(prefix + "trusted-ca-file"), Cert: l.option(prefix + "cert-file"), Key: l.option(prefix + "key-file"),
			ClientCert: l.option(prefix + "client-cert-file"), ClientKey: l.option(prefix + "client-key-file"), Auto: l.isOn(prefix + "auto-tls"),
			AllowedCNs: commaList(l.option(prefix + "cert-allowed-cn")), AllowedHostnames: commaList(l.option(prefix + "cert-allowed-hostname")),
		}
	}
	o = options{
		Name: l.option("name"), DataDir: l.option("data-dir"), WALDir: l.option("wal-dir"),
		PeerURLs: l.option("initial-advertise-peer-urls"), ClientURLs: l.option("advertise-client-urls"), MetricsURLs: l.option("listen-metrics-urls"),
		InitialCluster: l.option("initial-cluster"), InitialClusterState: l.option("initial-cluster-state"),
		ListenPeerURLs: l.option("listen-peer-urls"), ForceNewCluster: l.isOn("force-new-cluster"),
		Discovery: l.option("discovery"), DiscoverySRV: l.option("discovery-srv"),
		ListenClientURLs: l.option("listen-client-urls"), ListenHTTPURLs: l.option("listen-client-http-urls"),
		Client: tls(""), Peer: tls("peer-"),
	}
	o.Quota, _ = strconv.ParseInt(l.option("quota-backend-bytes"), 0, 64) // none is the default
	o.DiscoveryV3.Token, o.DiscoveryV3.Client.Endpoints = l.option("discovery-token"), strings.Fields(l.option("discovery-endpoints"))
	if o.DataDir == "" && l.opaque != "" {
		return o, errors.New("it names no data directory, and " + l.opaque + " may")
	}
	return o, nil
}

// path is zero for a name that is empty, or cannot be placed.
func (l launch) path(name string) Path {
	switch {
	case name == "" || strings.Contains(name, "$"):
		return Path{}
	case filepath.IsAbs(name):
		return l.onHost(filepath.Clean(name))
	case l.dir == "":
		return Path{}
	}
	return l.onHost(filepath.Join(l.dir, name))
}

func (l launch) settings() (Settings, error) {
	o, err := l.options()
	if err != nil {
		return Settings{}, fmt.Errorf("%s: %w", l.source, err)
	}
	name := cmp.Or(o.Name, "default")
	dataDir := cmp.Or(o.DataDir, name+".etcd")
	tls := func(o tlsOptions) TLS {
		if o.Auto && o.Cert == "" && o.Key == "" { // given a certificate, etcd ignores auto-tls
			return TLS{Auto: true}
		}
		return TLS{CA: l.path(o.CA), Cert: l.path(o.Cert), Key: l.path(o.Key), ClientCert: l.path(o.ClientCert), ClientKey: l.path(o.ClientKey)}
	}
	urls := func(list string) []string { return strings.Fields(strings.ReplaceAll(list, ",", " ")) }
	s := Settings{
		Source: l.source, Name: name, DataDir: l.path(dataDir), WALDir: l.path(o.WALDir),
		PeerURLs: urls(o.PeerURLs), ClientURLs: urls(o.ClientURLs), MetricsURLs: urls(o.MetricsURLs),
		InitialCluster: o.InitialCluster, InitialClusterState: cmp.Or(o.InitialClusterState, "new"),
		ClientTLS: tls(o.Client), PeerTLS: tls(o.Peer),
		ListenPeerURLs: urls(o.ListenPeerURLs), ConfigFile: l.path(l.option("config-file")),
		ListenClientURLs: urls(o.ListenClientURLs), ListenHTTPURLs: urls(o.ListenHTTPURLs),
	}
	s.Quota, s.PeerRules = o.Quota, PeerRules{o.Peer.AllowedCNs, o.Peer.AllowedHostnames, l.path(l.option("peer-crl-file"))}
	s.ownAliases, s.BootstrapFlag = s.findOwnAliases(), o.bootstrapFlag(l.option("config-file") != "")
	switch {
	case s.DataDir == Path{}:
		return Settings{}, fmt.Errorf("%s: its data directory %q depends on what only the running etcd knows", l.source, dataDir)
	case s.WALDir == Path{} && o.WALDir != "":
		return Settings{}, fmt.Errorf("%s: its WAL directory %q depends on what only the running etcd knows", l.source, o.WALDir)
	}
	return s, nil
}

func sameOnHost(path string) Path { return Path{Host: path} }

func isEtcd(program string) bool { return filepath.Base(program) == "etcd" }

// setCommand takes a command line that runs etcd, itself or through a wrapper
// such as env, nice or sh -c. It reports whether it found etcd there.
func (l *launch) setCommand(argv []string) bool {
	for i, word := range argv {
		switch {
		case isEtcd(word) && !isArgument(argv[:i]):
			l.program, l.args = word, untilOperator(argv[i+1:])
			return true
		case strings.HasPrefix(word, "ETCD_"):
			l.env = append(l.env, word)
		case i > 0 && strings.HasSuffix(argv[i-1], "c") && strings.HasPrefix(argv[i-1], "-") && strings.HasSuffix(argv[0], "sh"):
			l.opaque, l.dir = inScript, ""
			return l.setScript(word)
		}
	}
	return false
}

// isArgument reports whether a word that comes after these is no program, but something that a program is given.
func isArgument(before []string) bool {
	return len(before) > 0 && !slices.Contains([]string{"exec", "env", "nice", "ionice", "taskset", "chrt", "mountgate"}, filepath.Base(before[0])) && !strings.Contains(before[0], "=")
}

// setScript finds the command of a shell script that runs etcd.
func (l *launch) setScript(script string) bool {
	script = strings.NewReplacer("\\\n", " ", "&&", "\n", "||", "\n", ";", "\n").Replace(script)
	for line := range strings.Lines(script) {
		if words, err := shlex.Split(line); err == nil && l.setCommand(words) {
			return true
		}
	}
	return false
}

func untilOperator(words []string) []string {
	if i := slices.IndexFunc(words, func(word string) bool { return word == "|" || word == "&" }); i >= 0 {
		return words[:i]
	}
	return words
}

// FromCommand reads the command line of an etcd that this process is about to become. It refuses a
// script that may set what decides where etcd's data lies.
func FromCommand(argv, env []string, dir string) (Settings, error) {
	l := launch{source: "etcd's command line", args: argv[1:], env: env, dir: dir, read: ReadFile, onHost: sameOnHost}
	const fix = "call mountgate run from inside the script, as in: exec mountgate run -- etcd FLAGS"
	for i, word := range argv {
		path, notFound := exec.LookPath(word)
		switch {
		case strings.HasPrefix(word, "--") || notFound != nil:
		case isShell(word) && slices.ContainsFunc(argv[i+1:], shellCommandFlag.MatchString):
			return Settings{}, errors.New("etcd's flags cannot be seen inside a shell's -c, so nothing would be guarded; " + fix)
		case isShell(word), scriptOf(path) != nil:
			l.opaque = "the script"
		}
	}
	s, err := l.settings()
	if err != nil && l.opaque != "" {
		err = fmt.Errorf("%w; give --data-dir after the script's name, or %s", err, fix)
	}
	return s, err
}

var shellCommandFlag = regexp.MustCompile(`^-[a-zA-Z]*c[a-zA-Z]*$`)

func isShell(program string) bool {
	return slices.Contains([]string{"sh", "bash", "dash", "ash", "zsh", "ksh"}, filepath.Base(program))
}
