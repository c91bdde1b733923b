# Puts each node's etcd under the gate. A second run changes nothing.
#
#   ansible-playbook -i INVENTORY ansible.yaml -e deb=dist/mountgate_VERSION_amd64.deb -e disk=/dev/sdb
- name: Gate etcd
  hosts: control_plane
  become: true
  # Each node's etcd is down meanwhile.
  serial: 1
  any_errors_fatal: true
  tasks:
    - name: Copy the package
      ansible.builtin.copy: {src: "{{ deb }}", dest: /var/tmp/mountgate.deb, mode: "0644"}
    - name: Install it
      ansible.builtin.apt: {deb: /var/tmp/mountgate.deb}
    - name: Set the gate up
      ansible.builtin.command:
        argv: [mountgate, setup, --yes, --device, "{{ disk }}", --backup-dir, /var/backups/etcd]
      register: gate
      changed_when: "'set up already' not in gate.stdout"
