//! SNP's launch digest (AMD's publication 56860), for a kernel that QEMU boots with its hashes measured.

use cloister_crypto::{Digest, sha384};

use crate::{Image, guid, number, ovmf};

const PAGE: usize = 4096;
const METADATA: u128 = 0xdc886566_984a_4798_a75e_5585a7bf67cc;
const RESET_BLOCK: u128 = 0x00f771de_1a7e_4fcb_890e_68c77e2fb44e;
const HASHES_AREA: u128 = 0x7255371f_3a3b_4b04_927b_1da6efa8d454;
const HASHES: u128 = 0x9438d606_4f22_4cc9_b479_a793d411fd21;
const CMDLINE: u128 = 0x97d02dd8_bd20_4c94_aa78_e7714d36ab2a;
const INITRD: u128 = 0x44baf731_3a2f_4bd7_9af1_41e29169781d;
const KERNEL: u128 = 0x4de79437_abd2_427f_b835_d5b172d2045b;
/// The signature of QEMU's `EPYC-Milan`, which the host gives a VM on every later CPU too.
const CPU_SIGNATURE: u64 = 0x00a0_0f11;
const FIRST_INSTRUCTION: usize = 0xffff_fff0;
/// Where the state of a processor counts as being.
const STATE_ADDRESS: usize = 0xffff_ffff_f000;

#[derive(Clone, Copy)]
enum Page {
    Normal = 1,
    State = 2,
    Zero = 3,
    Secrets = 5,
    Cpuid = 6,
}

/// The measurement of `image` on so many processors, or `None` if the firmware cannot measure a kernel.
pub fn snp_launch(firmware: &[u8], image: &Image, cpus: u32) -> Option<[u8; 48]> {
    let mut digest = [0; 48];
    let mut add = |kind: Page, address: usize, contents: Option<&[u8]>| {
        let contents = contents.map_or([0; 48], |page| sha384(&[page]));
        digest = sha384(&[&digest, &contents, &[0x70, 0, kind as u8, 0, 0, 0, 0, 0], &(address as u64).to_le_bytes()]);
    };
    let start = (1_usize << 32).checked_sub(firmware.len()).filter(|start| start.is_multiple_of(PAGE))?;
    (start..)
        .step_by(PAGE)
        .zip(firmware.chunks(PAGE))
        .for_each(|(address, page)| add(Page::Normal, address, Some(page)));

    let mut covers_kernel = false;
    for section in ovmf::sections(firmware, METADATA, b"ASEV", 12)? {
        let (address, length) = (number(section, 0, 4)?, number(section, 4, 4)?);
        match number(section, 8, 4)? {
            1 | 4 => (address..address + length).step_by(PAGE).for_each(|address| add(Page::Zero, address, None)),
            2 => add(Page::Secrets, address, None),
            3 => add(Page::Cpuid, address, None),
            0x10 if length == PAGE => {
                let area = ovmf::entry(firmware, HASHES_AREA).filter(|area| *area != 0)?;
                let mut page = [vec![0; area % PAGE], hashes(image)].concat();
                page.resize(PAGE, 0);
                add(Page::Normal, address, Some(&page));
                covers_kernel = true;
            }
            _ => return None,
        }
    }
    let others = std::iter::repeat(ovmf::entry(firmware, RESET_BLOCK)?);
    for entry in [FIRST_INSTRUCTION].into_iter().chain(others).take(cpus as usize) {
        add(Page::State, STATE_ADDRESS, Some(&processor(entry as u64)));
    }
    covers_kernel.then_some(digest)
}

/// The table against which the firmware checks what QEMU hands it.
fn hashes(image: &Image) -> Vec<u8> {
    let framed = |id, body: &[u8]| [&guid(id)[..], &(18 + body.len() as u16).to_le_bytes(), body].concat();
    let cmdline = format!("{}\0", image.cmdline);
    let parts = [(CMDLINE, cmdline.as_bytes()), (INITRD, &image.initrd), (KERNEL, &image.kernel)];
    framed(HASHES, &parts.map(|(id, bytes)| framed(id, &Digest::of(bytes).0)).concat())
}

/// The VMSA of a processor at reset, as KVM fills it in.
fn processor(entry: u64) -> Vec<u8> {
    let segment = |selector: u64, attributes: u64| 0xffff << 32 | attributes << 16 | selector;
    let data_segments = [0x00, 0x20, 0x30, 0x40, 0x50].map(|offset| (offset, segment(0, 0x93)));
    let registers = [
        (0x010, segment(0xf000, 0x9b)), // CS
        (0x018, entry & 0xffff_0000),   // its base
        (0x060, segment(0, 0)),         // GDTR
        (0x070, segment(0, 0x82)),      // LDTR
        (0x080, segment(0, 0)),         // IDTR
        (0x090, segment(0, 0x8b)),      // TR
        (0x0d0, 0x1000),                // EFER
        (0x148, 0x40),                  // CR4
        (0x158, 0x10),                  // CR0
        (0x160, 0x400),                 // DR7
        (0x168, 0xffff_0ff0),           // DR6
        (0x170, 0x2),                   // RFLAGS
        (0x178, entry & 0xffff),        // RIP
        (0x268, 0x0007_0406_0007_0406), // PAT
        (0x310, CPU_SIGNATURE),         // RDX
        (0x3b0, 0x1),                   // SEV_FEATURES: SNP alone
        (0x3e8, 0x1),                   // XCR0
        (0x408, 0x1f80),                // MXCSR
        (0x410, 0x37f),                 // the x87 control word
    ];
    let mut page = vec![0; PAGE];
    for (offset, value) in data_segments.into_iter().chain(registers) {
        page[offset..offset + 8].copy_from_slice(&value.to_le_bytes());
    }
    page
}
