---
- name: Create a pool
  community.proxmox.proxmox_pool:
    poolid: shop

- name: Put the VM in the pool
  community.proxmox.proxmox_pool_member:
    poolid: shop
    member: "300"

- name: Create a group
  community.proxmox.proxmox_group:
    groupid: staff

- name: Create a user
  community.proxmox.proxmox_user:
    userid: ann@pve
    password: correct-horse
    groups: [staff]

- name: Let the group use the pool
  community.proxmox.proxmox_access_acl:
    state: present
    path: /pool/shop
    type: group
    ugid: staff
    roleid: PVEVMUser

- name: The user logs in, and sees only the pool's VM
  community.proxmox.proxmox_vm_info:
    api_user: ann@pve
    api_password: correct-horse
  register: seen
  failed_when: seen.proxmox_vms | map(attribute='vmid') != [300]

- name: Create an alias
  community.proxmox.proxmox_firewall:
    aliases:
      - { name: office, cidr: 192.0.2.0/24 }

- name: Create an IP set
  community.proxmox.proxmox_firewall:
    ip_sets:
      - name: admins
        cidrs:
          - { cidr: 198.51.100.0/24, nomatch: false }

- name: Give the VM rules that use them, which a second run leaves alone
  community.proxmox.proxmox_firewall:
    level: vm
    vmid: 300
    rules:
      - { pos: 0, type: in, action: ACCEPT, source: dc/office, macro: HTTPS, enable: true }
      - { pos: 1, type: in, action: ACCEPT, source: +dc/admins, macro: SSH, enable: true }
  loop: [true, false]
  register: rules
  failed_when: rules is failed or rules.changed != item

- name: Remove the user
  community.proxmox.proxmox_user:
    userid: ann@pve
    state: absent
