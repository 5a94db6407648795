//! The DNS providers that an ACME plugin can use.

use crate::api::param::{Param, choice, group};
use crate::state::values::Version::{V8, V9};

macro_rules! providers {
    ($more:literal) => {
        choice(
            "api",
            concat!(
                "1984hosting acmedns acmeproxy active24 ad ali alviy anx artfiles arvan aurora autodns aws azion \
                 azure bookmyname bunny cf clouddns cloudns cn conoha constellix cpanel curanet cyon da ddnss desec \
                 df dgon dnsexit dnshome dnsimple dnsservices doapi domeneshop dp dpi dreamhost duckdns durabledns \
                 dyn dynu dynv6 easydns edgedns euserv exoscale fornex freedns gandi_livedns gcloud gcore gd \
                 geoscaling googledomains he hetzner hexonet hostingde huaweicloud infoblox infomaniak internetbs \
                 inwx ionos ionos_cloud ipv64 ispconfig jd joker kappernet kas kinghost knot la leaseweb lexicon \
                 limacity linode linode_v4 loopia lua maradns me miab misaka myapi mydevil mydnsjp mythic_beasts \
                 namecheap namecom namesilo nanelo nederhost neodigit netcup netlify nic njalla nm nsd nsone nsupdate \
                 nw oci omglol one online openprovider openstack opnsense ovh pdns pleskxml pointhq porkbun rackcorp \
                 rackspace rage4 rcode0 regru scaleway schlundtech selectel selfhost servercow simply technitium \
                 tele3 tencent timeweb transip udr ultra unoeuro variomedia veesp vercel vscale vultr websupport \
                 west_cn world4you yandex360 yc zilore zone zoneedit zonomi ",
                $more
            ),
        )
    };
}

pub(super) const API: Param = group(&[
    providers!("").only(V8),
    providers!("beget edgecenter freemyip he_ddns hetznercloud mijnhost openprovider_rest spaceship")
        .only(V9),
]);
