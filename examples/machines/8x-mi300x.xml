<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" os_index="0" cpuset="0xffffffff" complete_cpuset="0xffffffff" nodeset="0x3" complete_nodeset="0x3" allowed_cpuset="0xffffffff" allowed_nodeset="0x3">
    <object type="Package" os_index="0" cpuset="0x0000ffff" complete_cpuset="0x0000ffff" nodeset="0x1" complete_nodeset="0x1">
      <object type="NUMANode" os_index="0" cpuset="0x0000ffff" complete_cpuset="0x0000ffff" nodeset="0x1" complete_nodeset="0x1" local_memory="1099511627776"/>
      <object type="PU" os_index="0" cpuset="0x00000001" complete_cpuset="0x00000001" nodeset="0x1" complete_nodeset="0x1"/>
      <object type="PU" os_index="1" cpuset="0x00000002" complete_cpuset="0x00000002" nodeset="0x1" complete_nodeset="0x1"/>
      <object type="PU" os_index="2" cpuset="0x00000004" complete_cpuset="0x00000004" nodeset="0x1" complete_nodeset="0x1"/>
      <object type="PU" os_index="3" cpuset="0x00000008" complete_cpuset="0x00000008" nodeset="0x1" complete_nodeset="0x1"/>
      <object type="PU" os_index="4" cpuset="0x00000010" complete_cpuset="0x00000010" nodeset="0x1" complete_nodeset="0x1"/>
      <object type="PU" os_index="5" cpuset="0x00000020" complete_cpuset="0x00000020" nodeset="0x1" complete_nodeset="0x1"/>
      <object type="PU" os_index="6" cpuset="0x00000040" complete_cpuset="0x00000040" nodeset="0x1" complete_nodeset="0x1"/>
      <object type="PU" os_index="7" cpuset="0x00000080" complete_cpuset="0x00000080" nodeset="0x1" complete_nodeset="0x1"/>
      <object type="PU" os_index="8" cpuset="0x00000100" complete_cpuset="0x00000100" nodeset="0x1" complete_nodeset="0x1"/>
      <object type="PU" os_index="9" cpuset="0x00000200" complete_cpuset="0x00000200" nodeset="0x1" complete_nodeset="0x1"/>
      <object type="PU" os_index="10" cpuset="0x00000400" complete_cpuset="0x00000400" nodeset="0x1" complete_nodeset="0x1"/>
      <object type="PU" os_index="11" cpuset="0x00000800" complete_cpuset="0x00000800" nodeset="0x1" complete_nodeset="0x1"/>
      <object type="PU" os_index="12" cpuset="0x00001000" complete_cpuset="0x00001000" nodeset="0x1" complete_nodeset="0x1"/>
      <object type="PU" os_index="13" cpuset="0x00002000" complete_cpuset="0x00002000" nodeset="0x1" complete_nodeset="0x1"/>
      <object type="PU" os_index="14" cpuset="0x00004000" complete_cpuset="0x00004000" nodeset="0x1" complete_nodeset="0x1"/>
      <object type="PU" os_index="15" cpuset="0x00008000" complete_cpuset="0x00008000" nodeset="0x1" complete_nodeset="0x1"/>
      <object type="PCIDev" pci_busid="0000:05:00.0" pci_type="1200 [1002:74a1] [1002:74a1] 00">
        <object type="OSDev" gp_index="1000" name="rsmi0" osdev_type="1">
          <info name="GPUModel" value="AMD Instinct MI300X"/>
          <info name="AMDUUID" value="a3d0300c00000001"/>
          <info name="RSMIVRAMSize" value="201326592"/>
        </object>
      </object>
      <object type="PCIDev" pci_busid="0000:26:00.0" pci_type="1200 [1002:74a1] [1002:74a1] 00">
        <object type="OSDev" gp_index="1001" name="rsmi1" osdev_type="1">
          <info name="GPUModel" value="AMD Instinct MI300X"/>
          <info name="AMDUUID" value="a3d0300c00000002"/>
          <info name="RSMIVRAMSize" value="201326592"/>
        </object>
      </object>
      <object type="PCIDev" pci_busid="0000:46:00.0" pci_type="1200 [1002:74a1] [1002:74a1] 00">
        <object type="OSDev" gp_index="1002" name="rsmi2" osdev_type="1">
          <info name="GPUModel" value="AMD Instinct MI300X"/>
          <info name="AMDUUID" value="a3d0300c00000003"/>
          <info name="RSMIVRAMSize" value="201326592"/>
        </object>
      </object>
      <object type="PCIDev" pci_busid="0000:65:00.0" pci_type="1200 [1002:74a1] [1002:74a1] 00">
        <object type="OSDev" gp_index="1003" name="rsmi3" osdev_type="1">
          <info name="GPUModel" value="AMD Instinct MI300X"/>
          <info name="AMDUUID" value="a3d0300c00000004"/>
          <info name="RSMIVRAMSize" value="201326592"/>
        </object>
      </object>
    </object>
    <object type="Package" os_index="1" cpuset="0xffff0000" complete_cpuset="0xffff0000" nodeset="0x2" complete_nodeset="0x2">
      <object type="NUMANode" os_index="1" cpuset="0xffff0000" complete_cpuset="0xffff0000" nodeset="0x2" complete_nodeset="0x2" local_memory="1099511627776"/>
      <object type="PU" os_index="16" cpuset="0x00010000" complete_cpuset="0x00010000" nodeset="0x2" complete_nodeset="0x2"/>
      <object type="PU" os_index="17" cpuset="0x00020000" complete_cpuset="0x00020000" nodeset="0x2" complete_nodeset="0x2"/>
      <object type="PU" os_index="18" cpuset="0x00040000" complete_cpuset="0x00040000" nodeset="0x2" complete_nodeset="0x2"/>
      <object type="PU" os_index="19" cpuset="0x00080000" complete_cpuset="0x00080000" nodeset="0x2" complete_nodeset="0x2"/>
      <object type="PU" os_index="20" cpuset="0x00100000" complete_cpuset="0x00100000" nodeset="0x2" complete_nodeset="0x2"/>
      <object type="PU" os_index="21" cpuset="0x00200000" complete_cpuset="0x00200000" nodeset="0x2" complete_nodeset="0x2"/>
      <object type="PU" os_index="22" cpuset="0x00400000" complete_cpuset="0x00400000" nodeset="0x2" complete_nodeset="0x2"/>
      <object type="PU" os_index="23" cpuset="0x00800000" complete_cpuset="0x00800000" nodeset="0x2" complete_nodeset="0x2"/>
      <object type="PU" os_index="24" cpuset="0x01000000" complete_cpuset="0x01000000" nodeset="0x2" complete_nodeset="0x2"/>
      <object type="PU" os_index="25" cpuset="0x02000000" complete_cpuset="0x02000000" nodeset="0x2" complete_nodeset="0x2"/>
      <object type="PU" os_index="26" cpuset="0x04000000" complete_cpuset="0x04000000" nodeset="0x2" complete_nodeset="0x2"/>
      <object type="PU" os_index="27" cpuset="0x08000000" complete_cpuset="0x08000000" nodeset="0x2" complete_nodeset="0x2"/>
      <object type="PU" os_index="28" cpuset="0x10000000" complete_cpuset="0x10000000" nodeset="0x2" complete_nodeset="0x2"/>
      <object type="PU" os_index="29" cpuset="0x20000000" complete_cpuset="0x20000000" nodeset="0x2" complete_nodeset="0x2"/>
      <object type="PU" os_index="30" cpuset="0x40000000" complete_cpuset="0x40000000" nodeset="0x2" complete_nodeset="0x2"/>
      <object type="PU" os_index="31" cpuset="0x80000000" complete_cpuset="0x80000000" nodeset="0x2" complete_nodeset="0x2"/>
      <object type="PCIDev" pci_busid="0000:85:00.0" pci_type="1200 [1002:74a1] [1002:74a1] 00">
        <object type="OSDev" gp_index="1004" name="rsmi4" osdev_type="1">
          <info name="GPUModel" value="AMD Instinct MI300X"/>
          <info name="AMDUUID" value="a3d0300c00000005"/>
          <info name="RSMIVRAMSize" value="201326592"/>
        </object>
      </object>
      <object type="PCIDev" pci_busid="0000:a6:00.0" pci_type="1200 [1002:74a1] [1002:74a1] 00">
        <object type="OSDev" gp_index="1005" name="rsmi5" osdev_type="1">
          <info name="GPUModel" value="AMD Instinct MI300X"/>
          <info name="AMDUUID" value="a3d0300c00000006"/>
          <info name="RSMIVRAMSize" value="201326592"/>
        </object>
      </object>
      <object type="PCIDev" pci_busid="0000:c6:00.0" pci_type="1200 [1002:74a1] [1002:74a1] 00">
        <object type="OSDev" gp_index="1006" name="rsmi6" osdev_type="1">
          <info name="GPUModel" value="AMD Instinct MI300X"/>
          <info name="AMDUUID" value="a3d0300c00000007"/>
          <info name="RSMIVRAMSize" value="201326592"/>
        </object>
      </object>
      <object type="PCIDev" pci_busid="0000:e5:00.0" pci_type="1200 [1002:74a1] [1002:74a1] 00">
        <object type="OSDev" gp_index="1007" name="rsmi7" osdev_type="1">
          <info name="GPUModel" value="AMD Instinct MI300X"/>
          <info name="AMDUUID" value="a3d0300c00000008"/>
          <info name="RSMIVRAMSize" value="201326592"/>
        </object>
      </object>
    </object>
  </object>
  <distances2 type="OSDev" nbobjs="8" kind="9" name="XGMIBandwidth" indexing="gp">
    <indexes length="40">1000 1001 1002 1003 1004 1005 1006 1007 </indexes>
    <u64values length="50">1000000 64000 64000 64000 64000 64000 64000 64000 </u64values>
    <u64values length="50">64000 1000000 64000 64000 64000 64000 64000 64000 </u64values>
    <u64values length="50">64000 64000 1000000 64000 64000 64000 64000 64000 </u64values>
    <u64values length="50">64000 64000 64000 1000000 64000 64000 64000 64000 </u64values>
    <u64values length="50">64000 64000 64000 64000 1000000 64000 64000 64000 </u64values>
    <u64values length="50">64000 64000 64000 64000 64000 1000000 64000 64000 </u64values>
    <u64values length="50">64000 64000 64000 64000 64000 64000 1000000 64000 </u64values>
    <u64values length="50">64000 64000 64000 64000 64000 64000 64000 1000000 </u64values>
  </distances2>
</topology>
