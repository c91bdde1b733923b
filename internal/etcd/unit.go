package etcd

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/coreos/go-systemd/v22/unit"
	"github.com/google/shlex"
)

// Systemd is the directories that hold units, in the order in which systemd prefers them.
type Systemd []string

// ThisHost has the directories of the system's own units.
var ThisHost = Systemd{"/etc/systemd/system", "/run/systemd/system", "/usr/local/lib/systemd/system", "/usr/lib/systemd/system", "/lib/systemd/system"}

// DefaultUnits are the names under which packages run an etcd.
var DefaultUnits = []string{"etcd.service", "k3s.service", "rke2-server.service"}

// WithDropIn lists the services that have a drop-in of this name.
func (s Systemd) WithDropIn(file string) (names []string) {
	for _, dir := range s {
		paths, _ := filepath.Glob(filepath.Join(dir, "*.service.d", file))
		for _, path := range paths {
			names = append(names, strings.TrimSuffix(filepath.Base(filepath.Dir(path)), ".d"))
		}
	}
	return names
}

// FromUnit reads a service's files, so that it needs no running systemd. The
// error matches fs.ErrNotExist if there is no such unit.
func (s Systemd) FromUnit(name string, read Reader) (Settings, error) {
	svc, err := s.load(name, read)
	if err != nil {
		return Settings{}, fmt.Errorf("%s: %w", name, err)
	}
	l := launch{source: name, env: svc.env, dir: cmp.Or(strings.TrimPrefix(svc.dir, "-"), "/"), read: read, onHost: sameOnHost}
	for _, file := range svc.envFiles {
		path, optional := strings.CutPrefix(file, "-")
		text, err := read(path)
		if err != nil && (!optional || !errors.Is(err, fs.ErrNotExist)) {
			return Settings{}, fmt.Errorf("%s: its EnvironmentFile: %s", name, err.Error())
		}
		l.env = append(l.env, parseEnvironmentFile(text)...)
	}
	argv, err := commandLine(svc.start, l.env)
	switch {
	case err != nil || len(argv) == 0:
		return Settings{}, fmt.Errorf("%s: it has no ExecStart that can be read", name)
	case slices.Contains(embedders, filepath.Base(argv[0])):
		settings, err := l.embedded(argv)
		settings.Embedder = filepath.Base(argv[0])
		return settings, err
	case !l.setCommand(argv):
		return Settings{}, fmt.Errorf("%s: it runs %s, which is not etcd itself", name, argv[0])
	}
	settings, err := l.settings()
	settings.Program, settings.User, settings.Group = l.program, svc.user, svc.group
	return settings, err
}

// Required lists the units that a service names, and cannot start without.
func (s Systemd) Required(name string) []string {
	svc, _ := s.load(name, ReadFile) // FromUnit reports that
	return svc.required
}

// service is what counts of a unit.
type service struct {
	start, dir string
	// startAsWritten is the last ExecStart, but for that of JoinDropIn.
	startAsWritten string
	// startIn is the file that has it.
	startIn     string
	user, group string
	env         environment
	envFiles    []string
	required    []string
}

func (s Systemd) load(name string, read Reader) (svc service, _ error) {
	files := s.filesOf(name)
	if len(files) == 0 {
		return svc, fs.ErrNotExist
	}
	specifiers := specifiersOf(name)
	for _, file := range files {
		text, err := read(file)
		if err != nil {
			return svc, errors.New(err.Error()) // the unit is there, whatever is missing
		}
		options, err := unit.DeserializeOptions(bytes.NewReader(bytes.TrimPrefix(text, []byte(byteOrderMark))))
		if err != nil {
			return svc, fmt.Errorf("%s: %w", file, err)
		}
		for _, o := range options {
			if slices.Contains([]string{"Requires", "Requisite", "BindsTo"}, o.Name) {
				svc.required = append(svc.required, strings.Fields(o.Value)...)
			}
			if o.Section == "Service" {
				svc.set(o.Name, specifiers.Replace(o.Value))
			}
			if o.Section == "Service" && o.Name == "ExecStart" && filepath.Base(file) != JoinDropIn {
				svc.startAsWritten, svc.startIn = o.Value, file
			}
		}
	}
	return svc, nil
}

const byteOrderMark = "\uFEFF"

// set applies one line. An empty value clears a list.
func (svc *service) set(key, value string) {
	switch {
	case key == "ExecStart":
		svc.start = strings.TrimLeft(value, "-+!:")
	case key == "User":
		svc.user = value
	case key == "Group":
		svc.group = value
	case key == "WorkingDirectory":
		svc.dir = value
	case key == "Environment" && value == "":
		svc.env = nil
	case key == "Environment":
		pairs, _ := shlex.Split(value) // systemd ignores a line that it cannot split
		svc.env = append(svc.env, pairs...)
	case key == "EnvironmentFile" && value == "":
		svc.envFiles = nil
	case key == "EnvironmentFile":
		svc.envFiles = append(svc.envFiles, value)
	}
}

// filesOf returns the unit's file and then its drop-ins, or nothing if it has no file.
func (s Systemd) filesOf(name string) []string {
	names := []string{name}
	if prefix, _, isInstance := strings.Cut(name, "@"); isInstance {
		names = []string{prefix + "@.service", name}
	}
	main, dropIns := "", map[string]string{}
	for _, name := range names {
		for _, dir := range slices.Backward(s) {
			if _, err := os.Stat(filepath.Join(dir, name)); err == nil {
				main = filepath.Join(dir, name)
			}
			entries, _ := os.ReadDir(filepath.Join(dir, name+".d"))
			for _, e := range entries {
				if filepath.Ext(e.Name()) == ".conf" {
					dropIns[e.Name()] = filepath.Join(dir, name+".d", e.Name())
				}
			}
		}
	}
	if main == "" {
		return nil
	}
	files := []string{main}
	for _, base := range slices.Sorted(maps.Keys(dropIns)) {
		files = append(files, dropIns[base])
	}
	return files
}

// specifiersOf also joins continued lines. A specifier that it does not know
// gets a dollar sign, which makes a path unknown.
func specifiersOf(name string) *strings.Replacer {
	hostname, _ := os.Hostname()
	short, _, _ := strings.Cut(hostname, ".")
	stem := strings.TrimSuffix(name, ".service")
	prefix, instance, _ := strings.Cut(stem, "@")
	return strings.NewReplacer("\\\n", " ", "%%", "%", "%H", hostname, "%l", short, "%n", name, "%N", stem, "%p", prefix, "%i", instance,
		"%S", "/var/lib", "%E", "/etc", "%", "$%")
}

func parseEnvironmentFile(text []byte) (env environment) {
	joined := strings.NewReplacer(byteOrderMark, "", "\\\r\n", "", "\\\n", "").Replace(string(text))
	for line := range strings.Lines(joined) {
		// A comment gives a name that nobody asks for.
		key, value, _ := strings.Cut(line, "=")
		if value = strings.TrimSpace(value); strings.HasPrefix(value, `"`) || strings.HasPrefix(value, "'") {
			words, _ := shlex.Split(value)
			value = strings.Join(words, " ")
		}
		env = append(env, strings.TrimSpace(key)+"="+value)
	}
	return env
}

// commandLine fills in variables as systemd does: $NAME as words of their own, and ${NAME} anywhere.
func commandLine(start string, env environment) (argv []string, _ error) {
	words, err := shlex.Split(start)
	for _, word := range words {
		if name, bare := strings.CutPrefix(word, "$"); bare && !strings.ContainsAny(name, "{$%") {
			more, splitErr := shlex.Split(env.get(name))
			argv, err = append(argv, more...), errors.Join(err, splitErr)
			continue
		}
		argv = append(argv, braced.ReplaceAllStringFunc(word, func(match string) string { return env.get(match[2 : len(match)-1]) }))
	}
	return argv, err
}

var braced = regexp.MustCompile(`\$\{\w+\}`)
