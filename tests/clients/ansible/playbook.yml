---
# Runs against `fake-pve serve --cluster single`, with inventory.proxmox.yml.
- name: Manage a node with community.proxmox
  hosts: localhost
  gather_facts: false
  vars:
    url: "{{ lookup('ansible.builtin.env', 'PROXMOX_URL') }}"
    token: "{{ lookup('ansible.builtin.env', 'PROXMOX_TOKEN_ID') }}"
    secret: "{{ lookup('ansible.builtin.env', 'PROXMOX_TOKEN_SECRET') }}"
  module_defaults:
    group/community.proxmox.proxmox:
      api_host: "{{ url | urlsplit('hostname') }}"
      api_port: "{{ url | urlsplit('port') }}"
      api_user: root@pam
      api_password: fake-pve
      validate_certs: true
    ansible.builtin.uri:
      ca_path: "{{ lookup('ansible.builtin.env', 'PROXMOX_CA_FILE') }}"
      headers:
        Authorization: PVEAPIToken={{ token }}={{ secret }}
  tasks:
    - name: The inventory has the cluster's guests, with their configs
      ansible.builtin.assert:
        that:
          - groups.proxmox_all_running | sort == ['home-assistant', 'pihole']
          - groups.proxmox_nodes == ['pve']
          - hostvars.pihole.proxmox_net0.bridge == 'vmbr0'

    - name: Guests, disks and snapshots
      ansible.builtin.import_tasks: guests.yml

    - name: Backups and their jobs
      ansible.builtin.import_tasks: backups.yml

    - name: Pools, users and the firewall
      ansible.builtin.import_tasks: datacenter.yml

    - name: Destroy the container
      community.proxmox.proxmox:
        vmid: 301
        state: absent
        force: true

    - name: Read the inventory again
      ansible.builtin.meta: refresh_inventory

    - name: The inventory shows what the play did
      ansible.builtin.assert:
        that:
          - groups.proxmox_pool_shop == ['web']
          - groups.proxmox_all_lxc | sort == ['pihole', 'sandbox']
          - hostvars.web.proxmox_status == 'running'
          - hostvars.web.proxmox_scsi1.size == '12G'
          - hostvars.web.proxmox_snapshots == ['clean']
          - hostvars.web.proxmox_memory | int == 2048
