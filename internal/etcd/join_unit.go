package etcd

import (
	"bytes"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// Telling the etcd of a systemd unit to join.

// JoinDropIn names the drop-in that has etcd join, which must come after all others.
const JoinDropIn = "zz-mountgate-join.conf"

// JoinDropInOf returns its path.
func (s Systemd) JoinDropInOf(name string) string { return filepath.Join(s[0], name+".d", JoinDropIn) }

// Joining returns the file that has a unit's etcd join, and what it must hold.
func (s Systemd) Joining(name string, r Roster, read Reader) (path string, content []byte, _ error) {
	svc, err := s.load(name, read)
	if err != nil {
		return "", nil, err
	}
	env := slices.Clone(svc.env)
	for _, file := range svc.envFiles {
		text, _ := read(strings.TrimPrefix(file, "-")) // FromUnit reports that
		env = append(env, parseEnvironmentFile(text)...)
	}
	var l launch
	switch argv, _ := commandLine(svc.start, env); {
	case !l.setCommand(argv) || l.opaque != "":
		return "", nil, errors.New(name + " starts etcd through a shell")
	case r.isIn(l.env):
		return "", nil, errors.New(name + " sets ETCD_INITIAL_CLUSTER or its state on the command line, and etcd takes no flag beside a variable")
	}
	if script := scriptOf(l.program); script != nil {
		// Only what reaches etcd today is known to reach it: a container may read the variables' file itself, or get no flags.
		byFlags := slices.ContainsFunc(r.options(), func(o option) bool { return flagValue(l.args, o.name) != "" })
		switch byVariables := r.isIn(env); {
		case setsMembers.Match(script):
			return "", nil, fmt.Errorf("%s is a script that gives etcd its members or a config file itself", l.program)
		case byVariables && !byFlags:
			return r.inEnvironmentFile(svc, read)
		case byVariables || !byFlags && flagValue(l.args, "data-dir") == "":
			return "", nil, fmt.Errorf("%s is a script, and whether flags or variables reach etcd through it is not known", l.program)
		}
	}
	if strings.HasSuffix(svc.startIn, ".conf") && filepath.Base(svc.startIn) > JoinDropIn {
		return "", nil, fmt.Errorf("%s sets ExecStart, and would override %s, which sorts before it", svc.startIn, JoinDropIn)
	}
	return s.JoinDropInOf(name), r.dropIn(svc), nil
}

var setsMembers = regexp.MustCompile(`(?m)^[^#\n]*(-initial-cluster(-state)?[\s=]|-config-file|ETCD_INITIAL_CLUSTER(_STATE)?=|ETCD_CONFIG_FILE)`)

// scriptOf returns the text of a program that is a script, and nil for any other.
func scriptOf(program string) []byte {
	path, _ := exec.LookPath(program)
	if text, _ := ReadFile(path); bytes.HasPrefix(text, []byte("#!")) {
		return text
	}
	return nil
}

// isIn reports whether a variable has one of the settings that a join changes.
func (r Roster) isIn(env environment) bool {
	return slices.ContainsFunc(r.options(), func(o option) bool { return env.get(variableOf(o.name)) != "" })
}

func (r Roster) dropIn(svc service) []byte {
	start, variables := svc.startAsWritten, []string{}
	for _, o := range r.options() {
		start, variables = start+" "+o.flag(), append(variables, variableOf(o.name))
	}
	return fmt.Appendf(nil, "# mountgate rejoin removes this file once the member votes.\n[Service]\nUnsetEnvironment=%s\nExecStart=\nExecStart=%s\n",
		strings.Join(variables, " "), start)
}

// inEnvironmentFile edits the last file that has one of the variables. The values go unquoted, which systemd, a shell and docker read alike.
func (r Roster) inEnvironmentFile(svc service, read Reader) (path string, content []byte, _ error) {
	for _, file := range slices.Backward(svc.envFiles) {
		path = strings.TrimPrefix(file, "-")
		if content, _ = read(path); !r.isIn(parseEnvironmentFile(content)) {
			continue
		}
		for _, o := range r.options() {
			line := variableOf(o.name) + "=" + o.value
			if old := regexp.MustCompile(`(?m)^[ \t]*` + variableOf(o.name) + `[ \t]*=(.*\\\r?\n)*[^\r\n]*`); old.Match(content) {
				content = old.ReplaceAllLiteral(content, []byte(line))
			} else {
				content = fmt.Appendf(bytes.TrimSuffix(content, []byte("\n")), "\n%s\n", line)
			}
		}
		return path, content, nil
	}
	return "", nil, errors.New("its program is a script, and ETCD_INITIAL_CLUSTER is in no EnvironmentFile")
}
