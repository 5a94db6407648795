---
plugin: community.proxmox.proxmox
url: "{{ lookup('ansible.builtin.env', 'PROXMOX_URL') }}"
user: root@pam
password: fake-pve
want_facts: true
