---
- name: Clone a VM from the template
  community.proxmox.proxmox_kvm:
    node: pve
    clone: debian-12-template
    newid: 300
    name: web
    storage: local-lvm

- name: Add a disk
  community.proxmox.proxmox_disk:
    vmid: 300
    disk: scsi1
    storage: local-lvm
    size: "8"

- name: Grow the disk
  community.proxmox.proxmox_disk:
    vmid: 300
    disk: scsi1
    size: +4G
    state: resized

- name: Take a snapshot
  community.proxmox.proxmox_snap:
    vmid: 300
    snapname: clean

- name: Change the VM, for the rollback to undo
  community.proxmox.proxmox_kvm:
    node: pve
    vmid: 300
    memory: 4096
    update: true

- name: Roll back
  community.proxmox.proxmox_snap:
    vmid: 300
    snapname: clean
    state: rollback

- name: Start the VM
  community.proxmox.proxmox_kvm:
    vmid: 300
    state: started

- name: Make a file to upload
  ansible.builtin.tempfile:
    suffix: .tar.gz
  register: archive

- name: Upload it as a container template
  community.proxmox.proxmox_template:
    node: pve
    src: "{{ archive.path }}"

- name: Create a container from it
  community.proxmox.proxmox:
    node: pve
    vmid: 301
    hostname: cache
    ostemplate: local:vztmpl/{{ archive.path | basename }}
    disk: local-lvm:4
    netif:
      net0: name=eth0,bridge=vmbr0,ip=dhcp

- name: Start the container
  community.proxmox.proxmox:
    vmid: 301
    state: started
