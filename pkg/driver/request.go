package driver

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/google/uuid"

	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/pkg/mounter"
)

const devicePathKey = "devicePath"

// access is a parsed volume capability.
type access struct {
	fsType    string
	flags     []string
	group     *uint32
	readOnly  bool
	exclusive bool
}

func parseCapability(c *csi.VolumeCapability) (access, error) {
	switch {
	case c == nil:
		return access{}, missing("the volume capability")
	case c.GetBlock() != nil:
		return access{}, invalidf("capability: raw block access has no filesystem to verify; use volumeMode: Filesystem")
	case c.GetMount() == nil:
		return access{}, missing("the capability's access type")
	}
	params, _, err := mounter.ParseParams(map[string]string{"fsType": c.GetMount().GetFsType()})
	if err != nil {
		return access{}, err
	}
	a := access{fsType: params.FSType, flags: c.GetMount().GetMountFlags()}
	switch mode := c.GetAccessMode().GetMode(); mode {
	case csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER, csi.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER:
	case csi.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER:
		a.exclusive = true
	case csi.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY:
		a.readOnly = true
	default:
		return access{}, invalidf("access mode %s: a disk serves one node; use ReadWriteOnce or ReadWriteOncePod", mode)
	}
	if text := c.GetMount().GetVolumeMountGroup(); text != "" {
		gid, err := strconv.ParseUint(text, 10, 32)
		if err != nil || gid == math.MaxUint32 {
			return access{}, invalidf("mount group %.32q: give a numeric group id", text)
		}
		a.group = new(uint32(gid))
	}
	return a, nil
}

// mergeFSType joins the two places in which a request can name a filesystem.
func mergeFSType(parameter, capability string) (string, error) {
	if parameter != "" && capability != "" && parameter != capability {
		return "", invalidf("fsType: the parameter says %s and the volume capability says %s; make them agree", parameter, capability)
	}
	return cmp.Or(parameter, capability), nil
}

// class is a StorageClass's parameters, with the capabilities asked of it.
type class struct {
	mounter.Params
	pool       string
	solidState bool
	// attributes travel with the volume to the node.
	attributes map[string]string
}

func parseClass(parameters map[string]string, capabilities []*csi.VolumeCapability) (class, error) {
	params, rest, err := mounter.ParseParams(parameters)
	if err != nil {
		return class{}, err
	}
	if _, err := record.ParseOnLoss(parameters); err != nil {
		return class{}, err
	}
	maps.DeleteFunc(rest, func(key, _ string) bool { return strings.EqualFold(key, record.OnLossKey) })
	c := class{Params: params, pool: filesPool, attributes: maps.Clone(parameters)}
	for _, key := range slices.Sorted(maps.Keys(rest)) {
		delete(c.attributes, key)
		switch name, value := strings.ToLower(key), strings.ToLower(strings.TrimSpace(rest[key])); {
		case name == "pool" && (value == filesPool || value == disksPool):
			c.pool = value
		case name == "pool":
			return class{}, invalidf("pool %.64q: use files or disks", value)
		case name == "rotational" && (value == "false" || value == "any"):
			c.solidState = value == "false"
		case name == "rotational":
			return class{}, invalidf(`rotational %.64q: use "false" or any`, value)
		case !addedByKubernetes(key):
			return class{}, invalidf("parameter %.64q: the known ones are pool, rotational, onLoss, fsType, format, fsUUID, subdir and owner", key)
		}
	}
	if c.solidState && c.pool != disksPool {
		return class{}, invalidf("parameter rotational: it chooses among disks; add pool: disks")
	}
	if c.pool == disksPool && (c.Format == mounter.FormatNever || c.FSUUID != uuid.Nil) {
		return class{}, invalidf("parameters: the disk pool formats each disk that it takes; remove format and fsUUID")
	}
	for _, capability := range capabilities {
		a, err := parseCapability(capability)
		if err == nil {
			c.FSType, err = mergeFSType(c.FSType, a.fsType)
		}
		if err != nil {
			return class{}, err
		}
	}
	return c, nil
}

func addedByKubernetes(key string) bool {
	domain, _, prefixed := strings.Cut(key, "/")
	return prefixed && (strings.HasSuffix(domain, ".k8s.io") || strings.HasSuffix(domain, ".kubernetes.io"))
}

// nodeRequest is what stage and publish requests have in common.
type nodeRequest interface {
	GetVolumeId() string
	GetStagingTargetPath() string
	GetVolumeCapability() *csi.VolumeCapability
	GetPublishContext() map[string]string
	GetVolumeContext() map[string]string
	GetSecrets() map[string]string
}

// parseVolume ignores attributes that it does not know: a PV's cannot be edited,
// and other controllers add their own.
func (d *Driver) parseVolume(r nodeRequest) (mounter.Volume, access, error) {
	a, err := parseCapability(r.GetVolumeCapability())
	if err != nil {
		return mounter.Volume{}, a, err
	}
	v := mounter.Volume{ID: r.GetVolumeId(), Staging: r.GetStagingTargetPath(), MountFlags: a.flags, ReadOnly: a.readOnly}
	if v.Params, _, err = mounter.ParseParams(r.GetVolumeContext()); err != nil {
		return v, a, err
	}
	if v.FSType, err = mergeFSType(v.FSType, a.fsType); err != nil {
		return v, a, err
	}
	v.Format = cmp.Or(v.Format, d.config.Format)
	if r.GetSecrets()["encryption-passphrase"] != "" {
		return v, a, invalidf("request: it carries an encryption passphrase, and mountgate does not encrypt; use the cloud's own plugin for this volume")
	}
	if d.cloud != nil {
		// The cloud's own plugin would publish the root, should it ever take over again.
		disk := d.cloud.Disk(v.ID, r.GetPublishContext())
		v.Devices, v.Serials, v.Layout = disk.Paths, disk.Serials, mounter.LayoutRoot
		return v, a, nil
	}
	d.findDevice(&v, cmp.Or(r.GetPublishContext()[devicePathKey], r.GetVolumeContext()[devicePathKey]))
	return v, a, nil
}

func parseRange(r *csi.CapacityRange) (size, limit int64, err error) {
	size, limit = r.GetRequiredBytes(), r.GetLimitBytes()
	if size < 0 || limit < 0 || limit != 0 && limit < size {
		return 0, 0, invalidf("capacity range: %d to %d bytes is empty or negative", size, limit)
	}
	return size, limit, nil
}

// parsePod takes the policy, and what kubelet adds if the CSIDriver has podInfoOnMount.
func parsePod(attributes map[string]string) (record.Pod, error) {
	onLoss, err := record.ParseOnLoss(attributes)
	return record.Pod{OnLoss: onLoss, Name: attributes["csi.storage.k8s.io/pod.name"], UID: attributes["csi.storage.k8s.io/pod.uid"]}, err
}
